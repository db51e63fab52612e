"""The keys that define the features, the network and its loss. The defaults are FunASR's."""

from hubbub.diarization.funasr.key_report import KeyReport
from hubbub.diarization.network.power_set import codes

ENCODERS = {"resnet34": "pooled", "resnet34_sp_l2reg": "kept"}
NORMALISERS = {None: "none", "utterance_mvn": "chunk", "global_mvn": "corpus"}

SIZES: dict[str, tuple[str, object]] = {
    "model_conf.max_spk_num": ("network.slots", 16),
    "model_conf.normalize_speech_speaker": ("network.unit_vectors", False),
    "encoder_conf.layers_in_block": ("network.encoder.units", (3, 4, 6, 3)),
    "encoder_conf.filters_in_block": ("network.encoder.channels", (32, 64, 128, 256)),
    "encoder_conf.num_nodes_pooling_layer": ("network.encoder.pooled", 256),
    "encoder_conf.num_nodes_resnet1": ("network.encoder.embedding", 256),
    "encoder_conf.num_nodes_last_layer": ("network.encoder.unused", 256),
    "encoder_conf.pool_size": ("network.encoder.window", 20),
    "encoder_conf.batchnorm_momentum": ("network.encoder.momentum", 0.5),
    "cd_scorer_conf.num_blocks": ("network.scorer.blocks", 6),
    "cd_scorer_conf.attention_heads": ("network.scorer.heads", 4),
    "cd_scorer_conf.linear_units": ("network.scorer.inner", 2048),
    "cd_scorer_conf.dropout_rate": ("network.scorer.dropout", 0.1),
    "cd_scorer_conf.attention_dropout_rate": ("network.scorer.attention_dropout", 0.0),
    "decoder_conf.fsmn_num_layers": ("network.post_net.layers", None),
    "decoder_conf.filter_size": ("network.post_net.taps", None),
    "decoder_conf.dnn_num_layers": ("network.post_net.dense_layers", None),
    "decoder_conf.num_memory_units": ("network.post_net.width", 512),
    "decoder_conf.ffn_inner_dim": ("network.post_net.inner", 2048),
    "decoder_conf.dropout_rate": ("network.post_net.dropout", 0.0),
}
SPEAKER_ENCODER: dict[str, tuple[str, object]] = {
    "speaker_encoder_conf.num_layers": ("network.speaker_encoder.layers", None),
    "speaker_encoder_conf.num_units": ("network.speaker_encoder.width", None),
    "speaker_encoder_conf.dropout_rate": ("network.speaker_encoder.dropout", 0.3),
}
FRONT_END: dict[str, tuple[str, object]] = {
    "frontend_conf.fs": ("features.sample_rate", 16000),
    "frontend_conf.n_mels": ("features.bins", 80),
    "frontend_conf.window": ("features.window", "hamming"),
    "frontend_conf.dither": ("features.dither", 1.0),
    "frontend_conf.snip_edges": ("features.snip_edges", True),
}
_OBJECTIVE: dict[str, tuple[str, object]] = {
    "model_conf.lsm_weight": ("objective.smoothing", 0.1),
    "model_conf.length_normalized_loss": ("objective.per_frame", False),
    "model_conf.speaker_discrimination_loss_weight": ("objective.distinct_speakers", 1.0),
    "model_conf.inter_score_loss_weight": ("objective.scores", 0.0),
}
_AS_BY_DEFAULT: dict[str, dict[str, object]] = {
    "model_conf": {"inputs_type": "raw"},
    "encoder_conf": {
        "embedding_node": "resnet1_dense", "use_head_conv": True, "use_head_maxpool": False,
        "pooling_type": "window_shift", "stride": 1,
    },
    "cd_scorer_conf": {
        "normalize_before": True, "concat_after": False, "positionwise_layer_type": "linear",
    },
    "decoder_conf": {"shift": 0, "position_encoder": None},
    "speaker_encoder_conf": {
        "position_encoder": None, "activation": "tanh", "out_norm": False, "out_residual": False,
        "include_batchnorm": False, "stride": 1,
    },
    "frontend_conf": {
        "frame_length": 25, "frame_shift": 10, "lfr_m": 1, "lfr_n": 1, "cmvn_file": None,
        "upsacle_samples": True, "filter_length_min": -1, "filter_length_max": -1,
    },
}  # fmt: skip
_PARTS = "encoder", "speaker_encoder", "cd_scorer", "decoder"


def read_network(report: KeyReport) -> None:
    report.only("model", "sond", why="only SOND is trained here")
    report.choose("encoder", "network.encoder.rows", "resnet34", ENCODERS)
    report.choose("ci_scorer", "network.similarity", None, {"dot": "dot", "cosine": "cosine"})
    report.only("cd_scorer", None, "san")
    report.only("cd_scorer_conf.input_layer", "conv2d", "null")
    report.only("decoder", "fsmn")
    for part in ("model", "encoder", "cd_scorer", "decoder"):
        _as_by_default(report, f"{part}_conf")
    _carry(report, SIZES | _OBJECTIVE)
    _features(report)
    if report.only("speaker_encoder", None, None, "conv") and report.get("speaker_encoder"):
        _carry(report, SPEAKER_ENCODER)
        _as_by_default(report, "speaker_encoder_conf")
        report.only("speaker_encoder_conf.kernel_size", 3, 1)
    else:
        report.put("speaker_encoder", {"network.speaker_encoder.layers": 0})
        report.ignore("there is no speaker encoder", "speaker_encoder_conf")
    _agreements(report)

    prefixes = (
        f"{part}_conf.tf2torch_tensor_name_prefix_{end}"
        for part in _PARTS
        for end in ("torch", "tf")
    )
    report.ignore("it only served to convert a TensorFlow checkpoint", *prefixes)
    report.ignore(
        "FunASR's SOND does not use it either",
        "speaker_encoder_conf.auxiliary_states", "speaker_encoder_conf.regularization_weight",
        "cd_scorer_conf.positional_dropout_rate", "cd_scorer_conf.pos_enc_class",
        "decoder_conf.sample_rate", "model_conf.ignore_id", "model_conf.model_regularizer_weight",
    )  # fmt: skip


def _carry(report: KeyReport, keys: dict[str, tuple[str, object]]) -> None:
    for key, (ours, default) in keys.items():
        report.carry(key, ours, default)


def _as_by_default(report: KeyReport, section: str) -> None:
    for key, default in _AS_BY_DEFAULT[section].items():
        report.only(f"{section}.{key}", default)


def _features(report: KeyReport) -> None:
    if report.only("frontend", None, None, "wav_frontend") and report.get("frontend"):
        _carry(report, FRONT_END)
        _as_by_default(report, "frontend_conf")
        report.only(
            "input_size", None, None, report.values["features.bins"], why="the front end sets it"
        )
    else:
        report.carry("input_size", "features.bins", 80)
        report.ignore("frontend is null", "frontend_conf")
    report.choose("normalize", "network.normalisation.over", None, NORMALISERS)
    if kind := report.get("normalize"):
        report.carry("normalize_conf.norm_means", "network.normalisation.means", True)
        report.carry(
            "normalize_conf.norm_vars", "network.normalisation.variances", kind == "global_mvn"
        )
        both = all(
            report.values[f"network.normalisation.{name}"] for name in ("means", "variances")
        )
        if both and kind == "utterance_mvn":  # FunASR then takes one square root too many
            report.put("normalize_conf.norm_vars", {"network.normalisation.variances": "root"})
        report.carry("normalize_conf.stats_file", "data.statistics", "")
        report.ignore("deviations are floored at 1e-5", "normalize_conf.eps")
    else:
        report.ignore("normalize is null", "normalize_conf")


def _agreements(report: KeyReport) -> None:
    """Check the sizes that follow from the others."""
    slots, embedding = report.values["network.slots"], report.values["network.encoder.embedding"]
    if not (isinstance(slots, int) and 1 <= slots <= 20 and isinstance(embedding, int)):
        report.refuse("model_conf.max_spk_num", "it must be 1 to 20, and all sizes whole numbers")
        report.ignore("", "token_list", *(f"{part}_conf" for part in _PARTS))
        return
    tokens = report.get("token_list")
    listed = list(map(str, tokens)) if isinstance(tokens, list) else []
    at_once = next((n for n in range(1, 6) if listed == list(map(str, codes(slots, n)))), 0)
    if at_once:
        report.put("token_list", {"network.at_once": at_once})
    else:
        report.refuse(
            "token_list",
            f"must list, in ascending order, every code of {slots} bits in which at most a few "
            "(1 to 5) are set: mend it, or model_conf.max_spk_num",
        )
    follows = {
        "cd_scorer_conf.input_size": 2 * embedding,
        "cd_scorer_conf.output_size": 2 * embedding,
        "cd_scorer_conf.out_units": 1,
        "decoder_conf.in_units": 2 * slots,
        "decoder_conf.out_units": len(listed) if at_once else report.get("decoder_conf.out_units"),
    }
    if report.get("speaker_encoder"):
        follows |= {f"speaker_encoder_conf.{end}_units": embedding for end in ("input", "out")}
    for key, size in follows.items():
        report.only(key, size, why="it must agree with the other sizes")
