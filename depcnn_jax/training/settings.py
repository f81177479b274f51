"""The settings of training, with their defaults."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """The `train.*` keys: the loss, the optimiser and early stopping."""

    epochs: int = 30
    batch_size: int = 50
    micro_batches: int = 0
    patience: int = 0
    min_delta: float = 0.0
    loss: str = ""
    label_smoothing: float = 0.0
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    warmup_epochs: float = 0.0
    weight_decay: float = 0.01
    clip_norm: float = 0.0
    l2: float = 0.01
    average: float = 0.0
    pretrain_epochs: int = 10
    goal: str = ""
    class_weights: bool = False
    dtype: str = "float32"
    freeze_encoder: bool = False
    new_head: bool = False
