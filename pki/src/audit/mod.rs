//! Judge certificate files, whoever made them.
