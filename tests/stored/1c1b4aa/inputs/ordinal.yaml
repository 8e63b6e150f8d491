data: cohort.csv
cpus_per_fit: 1
examples: false
folds: 3
repeats: 1
inner_folds: 2
outcome: ordinal
label_column: grade
classes: [none, mild, severe]
calibration: affine
methods: [mean, max, platt, stack]
arms:
  - {name: frozen, learner: probe, probe_c: 0.1, backbone: test_convnext=tiny.safetensors, model_arguments: {dims: [8, 8, 16, 16], depths: [1, 1, 1, 1]}, image_size: 32, precision: fp32}
  - {name: tuned, learner: finetune, epochs: 2, batch_size: 8, learning_rate: 1.0e-3, backbone: test_convnext=tiny.safetensors, model_arguments: {dims: [8, 8, 16, 16], depths: [1, 1, 1, 1]}, image_size: 32, precision: fp32}
  - {name: clinical, columns: [age, sex]}
  - {name: both, learner: probe, probe_c: 0.1, columns: [age, sex], backbone: test_convnext=tiny.safetensors, model_arguments: {dims: [8, 8, 16, 16], depths: [1, 1, 1, 1]}, image_size: 32, precision: fp32}
  - {name: mil, learner: mil, features: features, epochs: 3, max_bag_size: 8}
  - {name: pooled, learner: probe, features: features, probe_c: 0.1}
