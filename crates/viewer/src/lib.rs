//! Scenes, pictures and the desktop viewer of polykern.
