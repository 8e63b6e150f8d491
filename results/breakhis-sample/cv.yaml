# Fine-tuned cross-validation of the 316-image sample, cut down to suit two slow CPU cores.
backbones: [resnet50.a1_in1k, resnet18.a1_in1k]
learning_rate: 1.0e-3
schedule: cosine
epochs: 8
image_size: 128
folds: 5
repeats: 1
cpus_per_fit: 1
examples: false
keep_weights: none
primary_comparisons:
  - {method: attention, reference: mean}
  - {method: hierarchical, reference: mean}
  - {method: attention_anchored, reference: platt}
