# The five-year Cox model of McLernon and others (2023), without a penalty, as they fitted it.
outcome: survival
time_column: years
horizon: 5

arms:
  - {name: cox, columns: ["size_*", "nodes*", grade3], penalty: 0}

labels: {cox: Cox model}
