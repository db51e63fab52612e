"""The keys that steer training. The defaults are FunASR's."""

import math
from typing import Any, get_args

from hubbub.diarization.funasr.key_report import KeyReport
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


def read_training(report: KeyReport, stage: str) -> None:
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
        report.carry(key, ours, default, listed if default == () else lambda value: value)
    others = {"speakers", "frozen", "joint", "tuning"} - {stage}
    report.values |= {f"{name}.epochs": 0 for name in others}
    report.carry(
        "grad_clip_type", "optimiser.clip_order", 2, lambda n: 0 if float(n) == math.inf else n
    )
    report.carry("freeze_param", "optimiser.frozen", (), listed)
    if report.only("model_conf.freeze_encoder", False, False, True) and report.get(
        "model_conf.freeze_encoder"
    ):
        frozen = [*report.values.get("optimiser.frozen", ()), "encoder"]
        report.put("model_conf.freeze_encoder", {"optimiser.frozen": frozen})
    report.choose("use_amp", "precision", False, {False: "float32", True: "auto"})
    report.only(
        "train_dtype", "float32", why="weights stay in float32, and use_amp mixes precision"
    )
    report.only("grad_noise", False)
    report.only("init", None, why="layers start as PyTorch starts them")
    report.only("pretrain_path", None, why="init_param has taken its place")
    for key in ("dry_run", "collect_stats", "no_forward_run"):
        report.only(key, False, why="this command trains")
    _optimiser(report, stage)
    _selection(report)
    for reason, keys in _IDLE.items():
        report.ignore(reason, *keys.split())


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _optimiser(report: KeyReport, stage: str) -> None:
    report.choose("optim", "optimiser.kind", "adadelta", {"adam": "adam", "adamw": "adamw"})
    report.carry("optim_conf.lr", f"{stage}.rate", 1e-3, float)
    report.carry("optim_conf.betas", "optimiser.betas", (0.9, 0.999))
    report.carry("optim_conf.eps", "optimiser.epsilon", 1e-8)
    decay = 0.01 if report.get("optim") == "adamw" else 0.0
    report.carry("optim_conf.weight_decay", "optimiser.weight_decay", decay)
    report.only("optim_conf.amsgrad", False)
    decays = {None: "none", "warmuplr": "root", "noamlr": "root"}
    report.choose("scheduler", f"{stage}.decay", None, decays)
    if not report.get("scheduler"):
        report.put("scheduler", {f"{stage}.warmup": 0})
        report.ignore("scheduler is null", "scheduler_conf")
        return
    report.carry("scheduler_conf.warmup_steps", f"{stage}.warmup", 25000, int)
    if report.get("scheduler") == "noamlr":  # the same curve, with another peak

        def peak(width: int) -> float:
            steps = max(report.values[f"{stage}.warmup"], 1)
            return report.values[f"{stage}.rate"] / math.sqrt(max(width, 1) * steps)

        report.carry("scheduler_conf.model_size", f"{stage}.rate", 320, peak)


def _selection(report: KeyReport) -> None:
    def measure(criterion: list[str]) -> str:
        phase, name, mode = criterion
        name = name if phase == "valid" else f"{phase}_{name}"
        if name not in get_args(Measure) or mode != ("max" if name == "acc" else "min"):
            raise ValueError
        return name

    if len(listed(criteria := report.get("best_model_criterion", [["valid", "loss", "min"]]))) > 1:
        report.refuse(
            "best_model_criterion", "a run keeps one ranking: list one, as [[valid, acc, max]]"
        )
    else:
        report.carry("best_model_criterion", "selection.by", criteria, lambda one: measure(one[0]))
    report.carry("keep_nbest_models", "selection.keep", 10, lambda counts: max(listed(counts)))
    # FunASR stops once it has waited for more than its patience.
    report.carry("patience", "selection.patience", -1, lambda epochs: epochs + 1)
    if report.get("patience") is None:
        report.ignore("patience is null", "early_stopping_criterion")
    else:
        report.carry(
            "early_stopping_criterion", "selection.patience_by", ["valid", "loss", "min"], measure
        )
