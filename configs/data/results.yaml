_target_: espalier.data.datamodules.results.ResultsDataModule
root: ${oc.env:ESPALIER_DATA,null}  # the ground truth: a VOC or COCO folder, or one COCO instances file
detections: null  # a COCO results file, or a folder of VOC's per-class text files. A list of several is fused
custom_reader: null  # your own reader of the ground truth, such as {_target_: my_code.MyReader}
year: null        # of VOC. Default: 2011, or else the only year there is
draw: stratified  # by class; or plain, as runs of formats 1 and 2 drew their splits

sample:
  root: null
