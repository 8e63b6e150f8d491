# The cross-validation that the study calls for: cvrunner cv --config confirmatory --data PATH
# 120 fits; it wants GPUs.

# The study's recipe, on any cohort
defaults: study

folds: 5
repeats: 3
inner_folds: 4

backbones:
  - swin_small_patch4_window7_224.ms_in1k
  - resnet50.a1_in1k

# The study's question, recorded before training. These form a family of their own; all other rows are exploratory.
primary_comparisons:
  - {method: attention, reference: mean}
  - {method: hierarchical, reference: mean}
  - {method: attention_anchored, reference: platt}
