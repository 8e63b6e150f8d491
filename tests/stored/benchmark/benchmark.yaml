data: slides.csv
features: bags
executor: inline
figures: false
epochs: 2
model_arguments: {hidden: 8}
targets:
  - dead
  - {name: survival, outcome: survival, time_column: days, event_column: dead, horizon: 900}
  - {label_column: size, outcome: continuous}
arms:
  - {name: probe, learner: probe, merge_bags: true}
  - {name: clinical, columns: [age, sex]}
  - {name: joint, learner: clam, joint: true}
  - {name: transmil, learner: transmil, model_arguments: {hidden: 8, heads: 2}}
