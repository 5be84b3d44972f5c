"""The study of a question: sample replies, judge them, and put each instrument to them."""
