"""FunASR's configs."""

import logging
import re

import pytest

from hubbub import HubbubError
from hubbub.base.config import flatten
from hubbub.diarization.configuration import configure
from hubbub.diarization.data.corpora import Folders
from hubbub.diarization.trainer import rate_factor

NONE = Folders([], [])
STREAMS = "[[s.scp, speech, {}], [p.scp, profile, kaldi_ark], [l.scp, binary_labels, kaldi_ark]]"


def streams(kind="kaldi_ark"):
    return f"train_data_path_and_name_and_type={STREAMS.format(kind)}", "train_shape_file=[]"


@pytest.fixture
def translated(their_config, meetings):
    def go(*overrides, data=meetings):
        folders = Folders.read([data] if data else [])
        return configure(folders, NONE, None, None, their_config, overrides, {})

    return go


def test_the_file_is_taken_unchanged_and_every_key_is_accounted_for(
    finetune, their_config, meetings, caplog
):
    caplog.set_level(logging.INFO)
    found = configure(Folders.read([meetings]), NONE, None, None, finetune, (), {})
    settings, stage = found.settings, found.settings.tuning
    assert (stage.epochs, stage.rate, stage.warmup, found.out) == (50, 5e-4, 30000, "exp/sond")
    assert stage.rate * rate_factor(stage, 1, 10) == pytest.approx(1.667e-8, rel=1e-3)
    assert rate_factor(stage, 120_000, 10) == 0.5
    assert (settings.optimiser.kind, settings.optimiser.betas, settings.optimiser.clip) == (
        "adam",
        (0.9, 0.999),
        5,
    )
    assert (settings.selection.by, settings.selection.keep, settings.selection.patience) == (
        "acc",
        10,
        0,
    )
    assert (settings.batching.by, settings.batching.bins, settings.precision) == (
        "length",
        10000,
        "float32",
    )
    assert settings.speakers.epochs == settings.frozen.epochs == settings.joint.epochs == 0
    assert (
        settings.acoustics.room_chance
        == settings.acoustics.noise_chance
        == settings.profiles.merge
        == 0
    )
    listed = re.findall(
        r"[\w.]+", "\n".join(re.findall(r"^  [^:\n]*", found.translation.report(), re.M))
    )
    expected = [key for key, _ in flatten(their_config)] + [
        k for k, v in their_config.items() if v == {}
    ]
    assert sorted(listed) == sorted(expected)
    assert "lists the streams speech, text, which are another job's" in caplog.text
    assert "ctc_conf" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "accum_grad=4 grad_clip_type=inf use_amp=true",
            {"optimiser.accumulate": 4, "optimiser.clip_order": 0, "precision": "auto"},
        ),
        ("patience=2", {"selection.patience": 3, "selection.patience_by": "loss"}),
        (
            "best_model_criterion=[[train,loss,min]] keep_nbest_models=[2,5]",
            {"selection.by": "train_loss", "selection.keep": 5},
        ),
        (
            "freeze_param=decoder model_conf.freeze_encoder=true",
            {"optimiser.frozen": ("decoder", "encoder")},
        ),
        ("init_param=[sv.pth:encoder:encoder]", {"start.weights": ("sv.pth:encoder:encoder",)}),
        ("scheduler=noamlr scheduler_conf.model_size=300 optim_conf.lr=3", {"tuning.rate": 0.001}),
        (
            "scheduler=null optim=adamw",
            {"tuning.warmup": 0, "tuning.decay": "none", "optimiser.weight_decay": 0.01},
        ),
        (
            "rir_scp=r.scp noise_scp=n.scp noise_apply_prob=0.5 noise_db_range=5_15",
            {
                "acoustics.room_chance": 1,
                "acoustics.noise_chance": 0.5,
                "acoustics.noise_decibels": (5, 15),
            },
        ),
        (
            "specaug=specaug specaug_conf.time_mask_width_range=30 "
            "specaug_conf.apply_time_warp=false",
            {
                "spec_augment.warp": 0,
                "spec_augment.time_widths": (0, 30),
                "spec_augment.frequency_masks": 2,
            },
        ),
        (
            "normalize=utterance_mvn",
            {"network.normalisation.over": "chunk", "network.normalisation.variances": False},
        ),
        (
            "normalize=utterance_mvn normalize_conf.norm_vars=true",
            {"network.normalisation.variances": "root"},
        ),
        (
            "profileaug=profileaug profileaug_conf.apply_split_aug=false",
            {"profiles.merge": 0.2, "profiles.split": 0},
        ),
        (
            "iterator_type=chunk chunk_length=800",
            {"data.chunk_seconds": 8, "data.shift_seconds": 4, "tuning.batch_size": 20},
        ),
        ("max_epoch=3 tuning.warmup=7 seed=4", {"tuning.epochs": 3, "tuning.warmup": 7, "seed": 4}),
    ],
)
def test_keys_become_settings(translated, overrides, expected):
    found = dict(flatten(translated(*overrides.split()).settings.model_dump()))
    assert {key: found[key] for key in expected} == expected


def test_streams_and_their_labels(translated):
    more = (
        "label_aggregator=label_aggregator_max_pool",
        "iterator_type=chunk",
        "chunk_length=8,10-12",
    )
    settings = translated(*streams("sound"), *more, data=None).settings
    train = settings.data.train
    assert (train.speech, train.profile, train.labels, train.sound) == (
        "s.scp",
        "p.scp",
        "l.scp",
        True,
    )
    assert (settings.data.labels.pooling, settings.batching.chunk_frames) == (
        "max",
        (8, 10, 11, 12),
    )


def test_on_a_corpus_the_config_trains_on_simulated_conversations(translated, speakers):
    settings = translated(data=speakers).settings
    assert (settings.joint.epochs, settings.joint.batch_size, settings.tuning.epochs) == (50, 7, 0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("max_epochs=3", "max_epochs is no key of SOND's: did you mean 'max_epoch'"),
        ("encoder_conf.poolsize=3", "did you mean 'encoder_conf.pool_size'"),
        ("encoder=conformer", "encoder is conformer, .* resnet34"),
        ("train_dtype=float16", "use_amp"),
        ("grad_noise=true", "grad_noise is True"),
        ("optim=sgd", "adam or adamw"),
        ("scheduler=reducelronplateau", "warmuplr"),
        ("model_conf.max_spk_num=8", "token_list .* decoder_conf.in_units is 32, .* set it to 16"),
        ("model_conf.max_spk_num=many", "max_spk_num is many"),
        ("token_list=['0', '2', '1']", "ascending"),
        ("cd_scorer_conf.output_size=256", "agree with the other sizes"),
        ("best_model_criterion=[[valid,cer,min]]", "best_model_criterion"),
        ("max_epoch=-1", "max_epoch: tuning.epochs cannot be -1"),
        ("optim_conf.lr=fast", "optim_conf.lr is fast"),
        ("optim=[adam]", "adam or adamw"),
    ],
)
def test_refusals_name_the_key_and_the_cure(translated, override, message):
    with pytest.raises(HubbubError, match=message):
        translated(override)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((), "another job's: SOND needs speech, profile, binary_labels. Name a folder"),
        (streams()[:1], "the shape file .*speech_shape.1 does not exist"),
        (streams("hdf5"), "'hdf5' is not read"),
        ((*streams(), "rir_scp=r.scp"), "no waveform"),
    ],
)
def test_refusals_of_streams(translated, overrides, message):
    with pytest.raises(HubbubError, match=message):
        translated(*overrides, data=None)


def test_a_config_that_lost_its_line_breaks(finetune):
    with pytest.raises(HubbubError, match=r"one-line\.txt: .* lost its line breaks"):
        configure(NONE, NONE, None, None, finetune.with_name("finetune-one-line.txt"), (), {})
