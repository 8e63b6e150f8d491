data: cohort
backbones: [test_convnext=start.safetensors]
image_size: 32
precision: fp32
cpus_per_fit: 1
epochs: 3
batch_size: 8
learning_rate: 1.0e-3
train_fraction: 0.5
validation_fraction: 0.25
methods: [mean, hierarchical, platt, attention_anchored]
