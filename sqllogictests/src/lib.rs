//! Tests that no policy changes an answer. They live in `tests/`; see `docs/testing.md`.
