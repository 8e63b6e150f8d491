data: cohort.csv
cpus_per_fit: 1
examples: false
image_column: slide
train_fraction: 0.5
validation_fraction: 0.25
methods: [mean, platt]
learning_curve: [0.7, 1]
arms:
  - name: mil
    features: features
    epochs: 3
    max_bag_size: 8
    search: {trials: 3, grace_epochs: 1, learning_rate: {loguniform: [1.0e-4, 1.0e-2]}}
  - name: pooled
    features: features
    learner: probe
    search: {trials: 3, probe_c: {loguniform: [0.01, 1]}}
