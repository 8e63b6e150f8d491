# The study's recipe on the 316-image sample, at a higher rate.
backbones: [resnet50.a1_in1k, resnet18.a1_in1k]
learning_rate: 1.0e-3
cpus_per_fit: 1
examples: false
