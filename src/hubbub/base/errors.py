"""The errors that are the user's to mend, as opposed to bugs."""


class HubbubError(Exception):
    """A failure whose message says where it is, what caused it and how to cure it."""


class Damaged(HubbubError):
    """A file that Hubbub wrote cannot be read back."""


class UtteranceError(HubbubError):
    """One utterance cannot be used; the others may go on.

    ``kind`` is a short phrase by which failures are counted, ``detail`` the cause and cure.
    """

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


def missing_extra(extra: str, purpose: str) -> HubbubError:
    return HubbubError(
        f"{purpose} needs the '{extra}' extra: run pip install \".[{extra}]\" in Hubbub's folder"
    )
