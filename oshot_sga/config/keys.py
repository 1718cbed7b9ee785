"""Our config keys and their defaults. docs/config.md is generated from the comments here."""

from detectron2.config import CfgNode

VIT_BACKBONE = "build_vit_backbone"

#: The keys of the update rule, which meta-training and test-time adaptation share.
INNER_LOOP_KEYS = tuple(
    f"TEST.ADAPT.{key}"
    for key in (
        "LR",
        "MOMENTUM",
        "WEIGHT_DECAY",
        "FLIP",
        "REGION",
        "MAX_BOXES",
        "PROPOSALS",
        "REFRESH_BOXES",
    )
)


def add_oshot_sga_config(cfg: CfgNode) -> None:
    """Add this package's keys to a Detectron2 config, leaving its defaults alone."""
    # The run's label in results and reports. Empty: the config file's name, or OUTPUT_DIR's.
    cfg.RUN_NAME = ""

    # Unlabelled pictures of the new domain, for SGA and self-training.
    cfg.DATASETS.TARGET = ()
    # Groups of names for one class, such as (("motorbike", "motorcycle"),).
    cfg.DATASETS.SYNONYMS = ()

    # The share of source pictures that get the strong view (colour, blur, erasing) in training.
    cfg.INPUT.STRONG_VIEW = 0.0
    # The share of source pictures that are cropped around one object in training.
    cfg.INPUT.ZOOM_IN = 0.0

    # The classes to learn; other objects are dropped. Empty: the training set's.
    cfg.MODEL.CLASS_NAMES = ()
    # Start from a detector of other classes, and learn its last layers afresh.
    cfg.MODEL.NEW_CLASSES = False

    # Any keys below it are accepted, for a meta-architecture of your own.
    cfg.MODEL.OPTIONS = CfgNode(new_allowed=True)

    cfg.MODEL.ROTATION = CfgNode()
    # `res5` (its own copy of that stage), `linear`, or `auto`: res5 on C4, else linear.
    cfg.MODEL.ROTATION.HEAD = "auto"
    # `step`: one turn for each picture and step. `box`: one for each box, at up to 4x the cost.
    cfg.MODEL.ROTATION.TURNS = "step"
    # Dropout before the linear layer, in training and in adaptation.
    cfg.MODEL.ROTATION.DROPOUT = 0.5
    # The rotation loss's weight in pretraining (lambda in Eq. 1 of FULL-OSHOT).
    cfg.MODEL.ROTATION.LOSS_WEIGHT = 0.05

    cfg.MODEL.VIT = CfgNode()
    # The timm model of `build_vit_backbone`; MODEL.WEIGHTS must be its weights.
    cfg.MODEL.VIT.NAME = "vit_base_patch14_dinov2"
    # The blocks whose outputs feed the neck. Empty: at half, three quarters and all of the depth.
    cfg.MODEL.VIT.BLOCKS = ()
    # The neck's width.
    cfg.MODEL.VIT.CHANNELS = 256

    cfg.META = CfgNode()
    # Where the last phase starts, as a fraction of SOLVER.MAX_ITER. 1: there is none.
    cfg.META.START = 1.0
    # The views of each picture in the last phase: `plain`, `grey`, `jitter`.
    cfg.META.VIEWS = ("plain",)
    # Inner steps of Algorithm 1, which take their settings from TEST.ADAPT. 0: no inner loop.
    cfg.META.INNER_STEPS = 0
    # Differentiate through the inner loop (Eq. 2), or treat its update as a constant.
    cfg.META.SECOND_ORDER = True

    cfg.SGA = CfgNode()
    # The backbone stages that get a discriminator. Empty: its first three, such as res2 to res4.
    cfg.SGA.STAGES = ()
    # `shallow`, which learns at any picture size, or the authors' `deep` one.
    cfg.SGA.DISCRIMINATOR = "shallow"
    # The factor on the discriminators' gradients, and so under SGD on their learning rate.
    cfg.SGA.DISCRIMINATOR_RATE = 30.0
    # The focal exponent: hardness `scaled` to FOCAL_EXPONENT +- 1, `raw` hardness, or `fixed`.
    cfg.SGA.FOCAL = "scaled"
    # The fixed exponent, or the middle of the scaled one's range.
    cfg.SGA.FOCAL_EXPONENT = 5.0
    # The factor on the reversed gradient that reaches the backbone.
    cfg.SGA.REVERSAL = 1.0
    # Reverse the gradient also of a picture that is misjudged already, as the paper does.
    cfg.SGA.OVERSHOOT = False
    # The norm in hardness: `separate` for each picture, as the authors have it, or `joint`.
    cfg.SGA.HARDNESS = "separate"
    # The hardness loss's weight (beta in Eq. 6 of SGA).
    cfg.SGA.HARDNESS_WEIGHT = 0.25
    # `joint`: the RBF kernel's deviation, for the root mean square difference over channels.
    cfg.SGA.BANDWIDTH = 0.25
    # Train only on pairs that are no harder than the threshold (Eq. 7).
    cfg.SGA.SAMPLING = False
    # The first threshold (alpha). Negative: the median hardness of a pre-epoch.
    cfg.SGA.THRESHOLD = -1.0
    # The pairs drawn in an epoch, as a fraction of those that the schedule trains on.
    cfg.SGA.EPOCH = 0.1
    # After this many rejections in a row, the easiest of them trains.
    cfg.SGA.MAX_DRAWS = 20

    cfg.SELF_TRAINING = CfgNode()
    # Learn from a teacher's labels on DATASETS.TARGET.
    cfg.SELF_TRAINING.ENABLED = False
    # Any checkpoint or Hugging Face detector, as a frozen teacher. Empty: the student's weight
    # average, or without source data the frozen starting weights.
    cfg.SELF_TRAINING.TEACHER = ""
    # The config file of a teacher from stock Detectron2.
    cfg.SELF_TRAINING.TEACHER_CONFIG = ""
    # Its class names, in order.
    cfg.SELF_TRAINING.TEACHER_CLASSES = ()
    # How the teacher adapts to each picture; a value of TEST.ADAPT.METHOD.
    cfg.SELF_TRAINING.TEACHER_METHOD = "auto"
    # The teacher's score from which a detection becomes a label. Negative: the teacher's working
    # threshold, which is 0.5 for Detectron2's models.
    cfg.SELF_TRAINING.THRESHOLD = -1.0
    # The weight of the losses on target pictures.
    cfg.SELF_TRAINING.LOSS_WEIGHT = 1.0

    # `sgd`, `adamw`, or `relative_adamw`: each tensor's rate is BASE_LR times its root mean square.
    cfg.SOLVER.OPTIMIZER = "sgd"
    # The most pictures that a worker takes at once; a larger share of the batch is accumulated
    # over several passes. 0: all.
    cfg.SOLVER.IMS_PER_PASS = 0
    # The time constant of a moving average of the weights, as a fraction of SOLVER.MAX_ITER.
    # The average is what gets evaluated, and becomes the final model. 0: none.
    cfg.SOLVER.AVERAGE_SPAN = 0.0
    # `adapt`: the new weights' share in the result. The old ones have the rest, against forgetting.
    cfg.SOLVER.NEW_SHARE = 0.7
    # Another run's checkpoint from before the last phase: go on from it under other META keys.
    cfg.SOLVER.BRANCH_FROM = ""

    # With TEST.EVAL_PERIOD, also report the mean from this fraction of the schedule on.
    cfg.TEST.WINDOW_START = 0.7

    cfg.TEST.ADAPT = CfgNode()
    # `auto`, `none`, or names from ADAPTATION_REGISTRY joined by `+`.
    cfg.TEST.ADAPT.METHOD = "auto"
    # An integer, or a list to score several counts; 0 is the unadapted detector. None: [0, 5].
    cfg.TEST.ADAPT.STEPS = None
    # `fp32`, `bf16`, or `auto`: bf16 on a CPU that has it. On a GPU, one picture is faster in fp32.
    # `fp32` also decodes a large JPEG whole, and not just as large as the model needs it.
    cfg.TEST.ADAPT.PRECISION = "auto"
    # The inner loop's step size (alpha in Algorithms 1 and 2).
    cfg.TEST.ADAPT.LR = 3e-4
    # Its momentum, which starts from rest on every picture.
    cfg.TEST.ADAPT.MOMENTUM = 0.9
    # Its weight decay.
    cfg.TEST.ADAPT.WEIGHT_DECAY = 1e-4
    # Mirror the picture at random in each step.
    cfg.TEST.ADAPT.FLIP = True
    # What the rotation head looks at: pseudo-`boxes` or the whole `image`.
    cfg.TEST.ADAPT.REGION = "boxes"
    # The most pseudo-boxes to use. 0: every detection.
    cfg.TEST.ADAPT.MAX_BOXES = 10
    # The proposals that pseudo-boxes are found from. 0: as many as a detection has.
    cfg.TEST.ADAPT.PROPOSALS = 48
    # Find the pseudo-boxes afresh at every step, as Algorithm 2 does.
    cfg.TEST.ADAPT.REFRESH_BOXES = False
    # `rotation`: the size of the picture that it takes its steps on, relative to the input.
    cfg.TEST.ADAPT.STEP_SCALE = 1.0
    # `statistics`: the picture's share in the batch norms' means and variances.
    cfg.TEST.ADAPT.STATISTICS_MIX = 0.1
    # `statistics`: how far from the training pictures a picture must be to lose its plain
    # detections, as a mean log ratio of variances. 0: any picture.
    cfg.TEST.ADAPT.STATISTICS_FROM = 0.4
    # `views`: the sizes to detect in the mirror image at. The picture itself is at the first.
    cfg.TEST.ADAPT.VIEW_SCALES = (1.0, 0.6)
    # Any keys below it are accepted, for methods of your own.
    cfg.TEST.ADAPT.OPTIONS = CfgNode(new_allowed=True)


def with_our_keys(cfg: CfgNode) -> CfgNode:
    """A writable copy of a config, which may be a stock one."""
    cfg = cfg.clone()
    cfg.defrost()
    if "ADAPT" not in cfg.TEST:
        add_oshot_sga_config(cfg)
    return cfg


def step_counts(cfg: CfgNode) -> list[int]:
    """TEST.ADAPT.STEPS as a sorted list.

    Its default is None because yacs lets only that be replaced by either an integer or a list.
    """
    steps = cfg.TEST.ADAPT.STEPS
    if steps is None:
        return [0, 5]
    return sorted(set(steps)) if isinstance(steps, list | tuple) else [steps]


def last_phase_start(cfg: CfgNode) -> int:
    """The first iteration of the last phase, which even the shortest schedule reaches."""
    total = cfg.SOLVER.MAX_ITER
    return total if cfg.META.START >= 1 else min(round(cfg.META.START * total), total - 1)


def has_last_phase(cfg: CfgNode) -> bool:
    """Whether training changes at `last_phase_start`."""
    return cfg.META.START < 1 and (cfg.META.INNER_STEPS > 0 or tuple(cfg.META.VIEWS) != ("plain",))
