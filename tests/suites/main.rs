//! Every end-to-end test, in one binary so that it links once. One module a topic.

mod apply;
mod audit;
mod bootstrap;
mod day_two;
mod dials;
mod doctor;
mod installer;
mod keys;
mod lab;
mod manual;
mod monitoring;
mod preflight;
mod release;
mod scale;
