# Check it:  cvrunner cv --config cvrunner.yaml --dry-run
# Run it:    cvrunner cv --config cvrunner.yaml
# Flags override this file. Relative paths start at the working directory.

# A table (CSV, TSV, Excel or Parquet) with one row an image, or a folder laid out as label/patient/[magnification/]image.
data: images.csv
out: results/study

# The table's columns, where they have other names than these.
# image_column: image
# patient_column: patient
# label_column: label
# magnification_column: magnification  # optional; any categories: a scale, a view, a stain
# group_column: group                  # optional; patients who must stay together

# image_root: scans                    # where the table's paths start; by default, its own folder
# positive: [tumour]                   # needed unless the labels are like 0/1, true/false or benign/malignant
# outcome: ordinal                     # or multiclass, to keep more than two labels apart
# classes: [none, mild, severe]        # their order
# unit: lesion                         # what carries the label, if not the patient: a column, or image
# patients: clinical.csv               # a second table, one row a patient, with the label or other columns
# blank_labels: exclude                # leave out the rows without a label
# intensity: {percentiles: [1, 99]}    # for CT, MRI and other images of more than 8 bits
# group_by: site                       # a column of sites, which no split may cut
# leave_one_out: site                  # or hold out each site in turn
# splits: folds.csv                    # your own folds: patient, fold

folds: 5
repeats: 3

# A timm name, hf:OWNER/NAME, a short name such as uni, or ARCHITECTURE=FILE. The first is the primary.
backbones:
  - resnet50.a1_in1k
  - resnet18.a1_in1k

# A frozen backbone with logistic regressions takes minutes on a laptop. With a GPU, set this to false to fine-tune.
frozen: true
# epochs: 30
# learning_rate: 1.0e-4                # 1.0e-3 suits a few hundred images
# image_size: 224
# horizontal_flip: false               # where left and right matter
# vertical_flip: true                  # for tissue, which has no top

# In place of `backbones`, arms compare ways to train, and images with clinical columns.
# arms:
#   - {name: images, backbone: resnet50.a1_in1k, learner: probe}
#   - {name: clinical, columns: [age, sex]}
#   - {name: both, backbone: resnet50.a1_in1k, learner: probe, columns: [age, sex]}

# operating_point: {sensitivity: 0.9}  # the threshold, which each fold chooses
# subgroup: [sex]                      # results by these columns

# Name your question before you see results: these comparisons are corrected among themselves, which gives them more power.
# primary_comparisons:
#   - {method: resnet18.a1_in1k/recalibrated, reference: resnet50.a1_in1k/recalibrated}
# margin: 0.01                         # a difference in the Brier score too small to matter

# examples: false                      # keep patients' images out of the report and the run folder
# executor: ray                        # or inline: in this process, without Ray
# address: auto                        # a Ray cluster; by default, this machine alone
