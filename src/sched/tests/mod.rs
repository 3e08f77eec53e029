//! Tests of the scheduler alone, with simulated workers and a simulated clock.

mod governor;
mod loans;
mod pace;
mod properties;
mod reference;
mod sim;
mod timers;
