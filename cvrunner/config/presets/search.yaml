# Nested search: cvrunner cv --config search --data PATH
# Each outer fold tunes on its own training patients. --dry-run counts the cost; it wants GPUs.

folds: 5
repeats: 3

backbones:
  - resnet50.a1_in1k

search:
  trials: 12
  # ASHA keeps about the best third of the trials at epochs 2, 6 and 18.
  grace_epochs: 2
  reduction_factor: 3

  learning_rate: {loguniform: [1.0e-5, 3.0e-3]}
  weight_decay: {choice: [0, 1.0e-4, 1.0e-3]}
  augmentation_strength: {uniform: [0.5, 2]}
  # With `frozen: true`, search this instead:
  # probe_c: {loguniform: [1.0e-4, 1]}
