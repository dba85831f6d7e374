//! The real binary in a pseudo-terminal, driven by keys and judged by its screen.
#![cfg(test)]

mod diagnostics;
mod experiments;
mod manual;
mod support;
mod terminal_handling;
mod workflows;
