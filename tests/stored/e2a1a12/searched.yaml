data: cohort
backbones: [test_convnext=start.safetensors]
image_size: 32
precision: fp32
cpus_per_fit: 1
epochs: 2
batch_size: 8
methods: [mean]
keep_weights: none
examples: false
track: tensorboard
search:
  trials: 3
  grace_epochs: 1
  learning_rate: {loguniform: [1.0e-4, 1.0e-2]}
  weight_decay: [0, 1.0e-3]
  augmentation_strength: {uniform: [0.5, 2]}
