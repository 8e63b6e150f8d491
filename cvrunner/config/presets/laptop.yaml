# A real study without a GPU: cvrunner cv --config laptop --data PATH
# Each image is embedded once by each backbone, and a fit is a logistic regression.

frozen: true
folds: 5
repeats: 3

backbones:
  - resnet50.a1_in1k
  - resnet18.a1_in1k
