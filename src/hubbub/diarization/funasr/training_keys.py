"""The keys that steer training. The defaults are FunASR's."""

import math
from typing import Any, get_args

from hubbub.diarization.funasr.ledger import Ledger
from hubbub.diarization.settings import Measure

_IDLE = {
    "it is for speech recognition": (
        "ctc_conf joint_net_conf token_type bpemodel non_linguistic_symbols cleaner g2p "
        "num_att_plot split_with_space seg_dict_file"
    ),
    "--device, --workers and --sync place the work": (
        "ngpu num_workers dist_backend dist_init_method dist_world_size dist_rank local_rank "
        "dist_master_addr dist_master_port dist_launcher multiprocessing_distributed distributed "
        "unused_parameters sharded_ddp ddp_backend num_worker_count gpu_id gpuid_list simple_ddp "
        "cudnn_enabled cudnn_benchmark cudnn_deterministic"
    ),
    "progress goes to standard error, and each epoch to metrics.jsonl": (
        "log_level log_interval use_matplotlib use_wandb wandb_project wandb_id wandb_entity "
        "wandb_name wandb_model_log_interval detect_anomaly"
    ),
    "examples are read when they are needed": (
        "max_cache_size max_cache_fd valid_max_cache_size num_cache_chunks multiple_iterator "
        "write_collected_feats allow_variable_data_keys"
    ),
    "it is FunASR's bookkeeping, or for its vendor's cloud": (
        "config print_config required use_pai oss_bucket"
    ),
    "pooling repeats the edge frame; for a checkpoint from before May 2023 add --set "
    "network.encoder.edges=mirror": "version",
    "no schedule here follows a dev statistic": "val_scheduler_criterion",
}  # fmt: skip


def read_training(ledger: Ledger, stage: str) -> None:
    for key, ours, default in (
        ("seed", "seed", 0),
        ("max_epoch", f"{stage}.epochs", 40),
        ("num_iters_per_epoch", f"{stage}.batches", 0),
        ("resume", "resume", False),
        ("use_tensorboard", "tensorboard", True),
        ("accum_grad", "optimiser.accumulate", 1),
        ("grad_clip", "optimiser.clip", 5.0),
        ("nbest_averaging_interval", "selection.average_every", 0),
        ("init_param", "start.weights", ()),
        ("ignore_init_mismatch", "start.ignore_mismatch", False),
    ):
        ledger.carry(key, ours, default, listed if default == () else lambda value: value)
    others = {"speakers", "frozen", "joint", "tuning"} - {stage}
    ledger.values |= {f"{name}.epochs": 0 for name in others}
    ledger.carry(
        "grad_clip_type", "optimiser.clip_order", 2, lambda n: 0 if float(n) == math.inf else n
    )
    ledger.carry("freeze_param", "optimiser.frozen", (), listed)
    if ledger.only("model_conf.freeze_encoder", False, False, True) and ledger.get(
        "model_conf.freeze_encoder"
    ):
        frozen = [*ledger.values.get("optimiser.frozen", ()), "encoder"]
        ledger.put("model_conf.freeze_encoder", {"optimiser.frozen": frozen})
    ledger.choose("use_amp", "precision", False, {False: "float32", True: "auto"})
    ledger.only(
        "train_dtype", "float32", why="weights stay in float32, and use_amp mixes precision"
    )
    ledger.only("grad_noise", False)
    ledger.only("init", None, why="layers start as PyTorch starts them")
    ledger.only("pretrain_path", None, why="init_param has taken its place")
    for key in ("dry_run", "collect_stats", "no_forward_run"):
        ledger.only(key, False, why="this command trains")
    _optimiser(ledger, stage)
    _selection(ledger)
    for reason, keys in _IDLE.items():
        ledger.ignore(reason, *keys.split())


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _optimiser(ledger: Ledger, stage: str) -> None:
    ledger.choose("optim", "optimiser.kind", "adadelta", {"adam": "adam", "adamw": "adamw"})
    ledger.carry("optim_conf.lr", f"{stage}.rate", 1e-3, float)
    ledger.carry("optim_conf.betas", "optimiser.betas", (0.9, 0.999))
    ledger.carry("optim_conf.eps", "optimiser.epsilon", 1e-8)
    decay = 0.01 if ledger.get("optim") == "adamw" else 0.0
    ledger.carry("optim_conf.weight_decay", "optimiser.weight_decay", decay)
    ledger.only("optim_conf.amsgrad", False)
    decays = {None: "none", "warmuplr": "root", "noamlr": "root"}
    ledger.choose("scheduler", f"{stage}.decay", None, decays)
    if not ledger.get("scheduler"):
        ledger.put("scheduler", {f"{stage}.warmup": 0})
        ledger.ignore("scheduler is null", "scheduler_conf")
        return
    ledger.carry("scheduler_conf.warmup_steps", f"{stage}.warmup", 25000, int)
    if ledger.get("scheduler") == "noamlr":  # the same curve, with another peak

        def peak(width: int) -> float:
            steps = max(ledger.values[f"{stage}.warmup"], 1)
            return ledger.values[f"{stage}.rate"] / math.sqrt(max(width, 1) * steps)

        ledger.carry("scheduler_conf.model_size", f"{stage}.rate", 320, peak)


def _selection(ledger: Ledger) -> None:
    def measure(criterion: list[str]) -> str:
        phase, name, mode = criterion
        name = name if phase == "valid" else f"{phase}_{name}"
        if name not in get_args(Measure) or mode != ("max" if name == "acc" else "min"):
            raise ValueError
        return name

    if len(listed(criteria := ledger.get("best_model_criterion", [["valid", "loss", "min"]]))) > 1:
        ledger.refuse(
            "best_model_criterion", "a run keeps one ranking: list one, as [[valid, acc, max]]"
        )
    else:
        ledger.carry("best_model_criterion", "selection.by", criteria, lambda one: measure(one[0]))
    ledger.carry("keep_nbest_models", "selection.keep", 10, lambda counts: max(listed(counts)))
    # FunASR stops once it has waited for more than its patience.
    ledger.carry("patience", "selection.patience", -1, lambda epochs: epochs + 1)
    if ledger.get("patience") is None:
        ledger.ignore("patience is null", "early_stopping_criterion")
    else:
        ledger.carry(
            "early_stopping_criterion", "selection.patience_by", ["valid", "loss", "min"], measure
        )
