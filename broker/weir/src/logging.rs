//! The broker's log, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use weir_broker::access::AUDIT;

#[derive(clap::Args)]
pub struct Logging {
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "WEIR_LOG", default_value = "info")]
    log_level: LevelFilter,
    /// Lines for people, or a JSON object a line
    #[arg(long, value_name = "FORMAT", env = "WEIR_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        // Who did what is logged at every level.
        let filter = Targets::new().with_default(self.log_level).with_target(AUDIT, LevelFilter::INFO);
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let log = tracing_subscriber::registry().with(filter);
        match self.log_format {
            Format::Text => log.with(lines.with_target(false)).init(),
            Format::Json => log.with(lines.json().flatten_event(true)).init(),
        }
    }

    /// Whether a last error has to go through the log too, for every line to parse.
    pub fn is_structured(&self) -> bool {
        self.log_format == Format::Json
    }
}
