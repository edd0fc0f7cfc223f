//! How well a node would serve clients. An `obstacle` makes it unfit, and a `defect` degraded.

pub mod admission;
pub mod checks;
pub mod defect;
pub mod finding;
pub mod obstacle;
pub mod reach;
pub mod settings;
