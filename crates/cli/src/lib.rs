//! The polykern command.
