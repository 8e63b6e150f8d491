# Three targets by three arms on 872 TCGA kidney patients, in folds that keep each site whole.
image_column: slide
group_by: site

targets:
  - {name: subtype, label_column: cancer, outcome: multiclass}
  - {name: stage, label_column: stage, outcome: ordinal, classes: [Stage I, Stage II, Stage III, Stage IV]}
  - name: KIRC survival
    where: {cancer: KIRC}
    outcome: survival
    time_column: os_days
    event_column: os_event
    horizon: 1825

arms:
  - {name: probe, features: kidney, learner: probe}
  - {name: attention, features: kidney, learner: mil, epochs: 10}
  - {name: clinical, columns: [age, sex]}

primary_comparisons:
  - {method: probe/recalibrated, reference: clinical/mean}

labels: {probe: Mean of the slide, attention: Attention, clinical: Age and sex}
examples: false
