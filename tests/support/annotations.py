"""ELAN files, as ELAN lays them out."""

from xml.sax.saxutils import escape

import parselmouth
import pympi
from parselmouth.praat import call


def by_pympi(path, tiers, audio):
    """Each tier is a participant's."""
    document = pympi.Eaf()
    document.remove_tier("default")
    document.add_linked_file(str(audio), mimetype="audio/x-wav")
    for name, spans in tiers.items():
        document.add_tier(name, part=name)
        for start, end, text in spans:
            document.add_annotation(name, round(1000 * start), round(1000 * end), text)
    path.parent.mkdir(exist_ok=True)
    document.to_file(path)
    return document


def as_pympi_reads(path):
    document = pympi.Eaf(path)
    return {
        name: [
            (a / 1000, b / 1000, t) for a, b, t, *_ in document.get_annotation_data_for_tier(name)
        ]
        for name in document.tiers
    }


def as_praat_reads(path):
    """The intervals that have text."""
    grid = parselmouth.read(str(path))
    asked = "Get start time of interval", "Get end time of interval", "Get label of interval"
    return {
        call(grid, "Get tier name", tier): [
            own
            for n in range(call(grid, "Get number of intervals", tier))
            if (own := tuple(call(grid, each, tier, n + 1) for each in asked))[2]
        ]
        for tier in range(1, call(grid, "Get number of tiers") + 1)
        if call(grid, "Is interval tier", tier)
    }


def eaf(spans, media="talk.wav", origin=0):
    """A tier of numbered sentences, with their words in a dependent tier."""
    times = [round(1000 * time) for span in spans for time in span[:2]]
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{t}"/>' for n, t in enumerate(times)
    )

    def tier(name, kind, entries):
        inner = "\n".join(
            f"<ANNOTATION><{kind} {attributes}><ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE>"
            f"</{kind}></ANNOTATION>"
            for attributes, text in entries
        )
        return f'<TIER TIER_ID="{name}" PARTICIPANT="Ann Lee">{inner}</TIER>'

    timed = [
        (f'ANNOTATION_ID="a{n}" TIME_SLOT_REF1="ts{2 * n}" TIME_SLOT_REF2="ts{2 * n + 1}"', str(n))
        for n in range(len(spans))
    ]
    words = [
        (f'ANNOTATION_ID="w{n}-{at}" ANNOTATION_REF="a{n}"', word)
        for n, span in enumerate(spans)
        for at, word in enumerate(span[2].split())
    ]
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/gone/{media}" MIME_TYPE="audio/x-wav" '
        f'TIME_ORIGIN="{origin}"/></HEADER><TIME_ORDER>{slots}</TIME_ORDER>'
        f"{tier('ref@A', 'ALIGNABLE_ANNOTATION', timed)}{tier('tx@A', 'REF_ANNOTATION', words)}"
        "</ANNOTATION_DOCUMENT>"
    )
