# The study as published: cvrunner fixed-split --config paper --data PATH

# The study's recipe, on any cohort
defaults: study

# The study splits its 82 patient folders, so slides of one case number can fall on both sides.
group_by: patient
# It also keeps apart the two patients that share slide 14-13412's images.
duplicates: report
seed: 42
train_fraction: 0.70
validation_fraction: 0.15

backbones:
  - swin_small_patch4_window7_224.ms_in1k
  - resnet50.a1_in1k
  - efficientnet_b0.ra_in1k
  - densenet121.ra_in1k
select: validation
