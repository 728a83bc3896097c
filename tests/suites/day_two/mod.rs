//! Membership changes, renewal, revocation and CA rotation.
