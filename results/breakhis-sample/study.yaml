# Three arms on the 316-image sample of BreakHis. Fine-tuning is cut down to suit two CPU cores.
# The frozen arms are in fp32, so that their figures are the same on any machine.
folds: 5
repeats: 1
calibration: affine
methods: [mean, hierarchical, platt]
operating_point: {sensitivity: 0.9}

arms:
  - {name: frozen, backbone: resnet50.a1_in1k, learner: probe, precision: fp32}
  - {name: tuned, backbone: resnet50.a1_in1k, learning_rate: 1.0e-3, schedule: cosine, epochs: 8, image_size: 128}
  - {name: dino, backbone: "hf:facebook/dinov2-small", learner: probe, precision: fp32}

primary_comparisons:
  - {method: dino/mean, reference: frozen/mean}

labels: {frozen: Frozen ResNet-50, tuned: Fine-tuned ResNet-50, dino: Frozen DINOv2}
examples: false
keep_weights: none
cpus_per_fit: 1
