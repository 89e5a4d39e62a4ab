//! The parts of cleaning, put together.

use std::sync::Arc;

use weir_base::Result;
use weir_coordinator::Groups;
use weir_topics::calls::Router;
use weir_topics::{Leaders, Library, Topics};

use crate::approvals::Approvals;
use crate::markers::MarkerWriter;
use crate::passes::Passes;
use crate::scheduler::Scheduler;
use crate::{
    Erasures, Explainer, FieldCheck, Holds, JointOrders, KeyHistory, Monitor, Requests, Sampler, Undo, receipts,
};

/// The broker's cleaning.
pub struct Cleaning {
    /// Passes that are asked for.
    pub requests: Arc<Requests>,
    /// Why a record stays or went.
    pub explainer: Explainer,
    /// What is stored of a key.
    pub keys: Arc<KeyHistory>,
    /// What a policy says of a few records.
    pub sampler: Sampler,
    /// Whether the records have the fields that a policy names.
    pub fields: Arc<FieldCheck>,
    /// Holds on subjects.
    pub holds: Holds,
    /// Erasures of subjects.
    pub erasures: Erasures,
    /// Both, across topics.
    pub joint: Arc<JointOrders>,
    /// Takes back changes of rules.
    pub undo: Arc<Undo>,
    /// How partitions and their cleaners stand.
    pub monitor: Arc<Monitor>,
    approvals: Arc<Approvals>,
    markers: MarkerWriter,
    scheduler: Scheduler,
}

impl Cleaning {
    /// Starts the cleaner's threads, and adds what other brokers may ask of it to `router`.
    pub fn new(
        topics: &Arc<Topics>,
        leaders: &Arc<Leaders>,
        groups: &Arc<Groups>,
        router: &mut Router,
    ) -> Result<Self> {
        let library = Library::new(topics, leaders);
        let passes = Passes::new(topics, groups, &library)?;
        let monitor = Arc::new(Monitor { topics: topics.clone(), leaders: leaders.clone(), passes: passes.clone() });
        let fields =
            Arc::new(FieldCheck { leaders: leaders.clone(), library: library.clone(), passes: passes.clone() });
        let requests = Arc::new(Requests {
            topics: topics.clone(),
            leaders: leaders.clone(),
            library: library.clone(),
            passes: passes.clone(),
            monitor: monitor.clone(),
            fields: fields.clone(),
        });
        let approvals = Arc::new(Approvals {
            topics: topics.clone(),
            leaders: leaders.clone(),
            passes: passes.clone(),
            monitor: monitor.clone(),
            checking: tokio::sync::Mutex::default(),
        });
        let keys = Arc::new(KeyHistory { leaders: leaders.clone(), passes: passes.clone() });
        let explainer = Explainer { topics: topics.clone(), passes: passes.clone() };

        let erasures = Erasures { topics: topics.clone(), leaders: leaders.clone(), monitor: monitor.clone() };
        let joint = Arc::new(JointOrders {
            topics: topics.clone(),
            leaders: leaders.clone(),
            erasures: erasures.clone(),
            passes: passes.clone(),
        });
        let undo = Arc::new(Undo {
            topics: topics.clone(),
            leaders: leaders.clone(),
            groups: groups.clone(),
            passes: passes.clone(),
        });

        leaders.serve_with(router, &joint);
        leaders.serve_with(router, &undo);
        leaders.serve_with(router, &keys);
        leaders.serve_with(router, &monitor);
        leaders.serve_with(router, &fields);
        leaders.serve_with(router, &requests);
        leaders.serve_with(router, &approvals);
        explainer.serve(router);
        receipts::serve(router, topics);
        Ok(Self {
            requests,
            explainer,
            keys,
            sampler: Sampler { library },
            fields,
            holds: Holds { topics: topics.clone(), leaders: leaders.clone() },
            erasures,
            joint,
            undo,
            monitor,
            approvals,
            markers: MarkerWriter { topics: topics.clone(), passes: passes.clone() },
            scheduler: Scheduler { topics: topics.clone(), passes },
        })
    }

    /// Gives the approvals that an earlier release stored a moment to be checked.
    pub async fn check_approvals(&self) {
        self.approvals.renew_at_start().await;
    }

    /// Does the background work until dropped.
    pub async fn run(&self) -> ! {
        tokio::select! {
            biased;
            never = self.scheduler.run() => never,
            never = self.approvals.run() => never,
            never = self.markers.run() => never,
            never = self.undo.run() => never,
        }
    }

    /// Runs the background passes that are due, one at a time, for those who move the clock by hand.
    pub async fn tick(&self) {
        self.undo.tick().await;
        self.markers.tick().await;
        self.scheduler.tick().await;
    }
}
