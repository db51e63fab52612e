"""When an utterance is over, in seconds of silence. The Vosk export has the same rules."""

PAUSE = 0.36
"""After a word. With the look-ahead and a step, a final result comes within 0.8 s of it."""
HESITATION, UNFINISHED = 1.5, 8.0
"""After words whose sentence costs over so much more if it ends there, as in half a command."""
LONGEST = 30.0
"""Speech without a pause is cut after so long."""
