# Three ways to learn from cardiac MRI, with end-diastole and end-systole as channels.
mask_column: mask
sequence_column: phase
repeats: 1
precision: fp32  # so that the figures are the same on any machine

targets:
  - {name: diagnosis, label_column: diagnosis, outcome: multiclass}
  - {name: lv_ef, label_column: lv_ef, outcome: continuous}

# The size of the ventricles is the finding, so every arm has a spacing.
arms:
  - {name: slices, backbone: resnet18.a1_in1k, learner: mil, spacing: [0.7, 0.7, 10]}
  - {name: largest, backbone: resnet18.a1_in1k, learner: probe, slices: largest, spacing: [0.7, 0.7, 10]}
  - {name: volume, backbone: "monai:resnet10", spacing: [4, 4, 10], size: [36, 36, 12], joint: true}

labels:
  slices: Attention over slices
  largest: Largest slice
  volume: 3-D ResNet-10
  lv_ef: ejection fraction
examples: false
