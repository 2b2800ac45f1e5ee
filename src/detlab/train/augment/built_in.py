"""The built-in steps of `train.augmentations`, in the order in which they run. Light to import."""

AUGMENTATIONS = {
    "copy_paste": "detlab.train.augment.copy_paste:copy_paste",
    "rotate": "detlab.train.augment.rotate:rotate",
    "rotate90": "detlab.train.augment.rotate:rotate90",
}
