# The Kellgren-Lawrence grade of 1,000 knees, from one radiograph each.
label_column: kl_grade
outcome: ordinal
unit: image
folds: 5
repeats: 3
precision: fp32  # so that the figures are the same on any machine
framing: crop  # the joint lies at the centre
methods: [mean, recalibrated]
subgroup: side

arms:
  - {name: frozen, backbone: resnet50.a1_in1k, learner: probe}
  - {name: dino, backbone: "hf:facebook/dinov2-small", learner: probe}

primary_comparisons:
  - {method: dino/recalibrated, reference: frozen/recalibrated}

labels:
  frozen: Frozen ResNet-50
  dino: Frozen DINOv2
  kl_grade: the Kellgren-Lawrence grade
  unit: knee
  image: radiograph
examples: false
