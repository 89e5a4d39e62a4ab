//! The `weir` command: it runs the broker, talks to one, and reads its files.

mod arguments;
mod authoring;
mod client;
mod completions;
mod demo;
mod dump;
mod import;
mod logging;
mod output;
mod schema_file;
mod serve;
mod trial;
mod user;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// A log broker whose cleaner is programmable.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
enum Command {
    /// Run the broker
    Serve(serve::Serve),
    /// Run a broker with sample traffic, in a temporary folder
    Demo(demo::Demo),
    /// Check a configuration file and its plugins, without touching any data
    Check(serve::Check),
    /// Create, list, describe, alter and delete topics
    Topic(client::topic::Topic),
    /// Send each line of standard input as a record
    Produce(client::produce::Produce),
    /// Print a topic's records
    Consume(client::consume::Consume),
    /// Print a key's live records
    Get(client::get::Get),
    /// Print all of a topic's live records, as JSON lines
    Table(client::table::Table),
    /// Show consumer groups and their lag, and reset or delete them
    Group(client::group::Group),
    /// Remove all that a topic's rules allow, now, and approve its policy
    Clean(client::clean::Clean),
    /// Take back a change of a topic's policy or retention, with the records that it has removed
    Undo(client::undo::Undo),
    /// Say why a record stays and until when, or which run removed it
    Explain(client::explain::Explain),
    /// Remove all records of a subject, with a receipt
    Erase(client::erase::Erase),
    /// Keep all records of a subject
    Hold(client::hold::Hold),
    /// Count a subject's records in each topic, or export them
    Subject(client::subject::Subject),
    /// Test, apply and list policies, and show their history
    Policy(client::policy::Policy),
    /// List, print, register, check and import schemas
    Schema(client::schema::Schema),
    /// Make, build, deploy and list plugins
    Plugin(client::plugin::Plugin),
    /// Show a cluster's brokers, move replicas between them, or run three on this machine
    Cluster(client::cluster::Cluster),
    /// Copy logs from a stopped Kafka, or turn its server.properties into TOML
    Import(import::Import),
    /// Hash a secret for the configuration file
    User(user::User),
    /// Check every record in stopped data folders, and repair damage
    Verify(verify::Verify),
    /// Show the batches, records and indexes in segment files
    Dump(dump::Dump),
    /// Print completions for a shell
    Completions(completions::Completions),
}

/// A static glibc would load the machine's modules for looking up names, which may be of another version and crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code, reason = "a call of the C library")]
fn use_built_in_name_lookup() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const std::ffi::c_char, services: *const std::ffi::c_char) -> i32;
    }
    // SAFETY: both strings end with a zero, and no other thread has started.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_lookup();
    let result = match Command::parse() {
        Command::Serve(command) => command.run(),
        Command::Demo(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Topic(command) => command.run(),
        Command::Produce(command) => command.run(),
        Command::Consume(command) => command.run(),
        Command::Get(command) => command.run(),
        Command::Table(command) => command.run(),
        Command::Group(command) => command.run(),
        Command::Clean(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Erase(command) => command.run(),
        Command::Hold(command) => command.run(),
        Command::Subject(command) => command.run(),
        Command::Undo(command) => command.run(),
        Command::Policy(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::Plugin(command) => command.run(),
        Command::Cluster(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::User(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Dump(command) => command.run(),
        Command::Completions(command) => command.run(Command::command()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has had enough, as `head` does.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            for line in format!("{error:#}").lines() {
                let _ = writeln!(std::io::stderr(), "error: {}", output::escaped(line.as_bytes()));
            }
            ExitCode::FAILURE
        }
    }
}
