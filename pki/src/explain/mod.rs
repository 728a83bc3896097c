//! What each finding code means, and what a logged error may point to.
