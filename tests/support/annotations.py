"""ELAN files, as ELAN lays them out."""

from xml.sax.saxutils import escape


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
