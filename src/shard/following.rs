//! A shard's dispatch while it follows a source, or has the socket of another shard's link.

use super::Shard;
use super::connection::AdminEvent;
use super::follow::{Errand, LinkInput, LinkOutput, Passed};
use super::message::Content;
use super::window::Effect;

impl Shard {
    /// In Pass, windows go down the link and not to the owners of their keys. One without a key
    /// must not wait out a hold, since it may lead to the command that ends the hold.
    #[cold]
    pub(super) fn schedule_passing(&mut self) {
        let Self { frontend, lender, router, outbox, .. } = self;
        let (Some(backend), clock) = (lender.backend(), frontend.clock()) else { return };
        frontend.schedule(|window| {
            match window.unanswered().iter().any(|entry| entry.effect != Effect::Answered) {
                true => backend.following().0.pass(Errand::Window(window)),
                false => outbox.dispatch(window, clock, router),
            }
        });
        self.attend();
    }

    /// Deals with an event that concerns following, and gives any other back.
    pub(super) fn divert(&mut self, event: AdminEvent) -> Option<AdminEvent> {
        let (AdminEvent::Due(conn) | AdminEvent::Abandoned(conn) | AdminEvent::LinkInput(conn)) =
            event
        else {
            return Some(event);
        };
        if self.link_sockets.contains(conn) {
            let input = self.link_sockets.handle_event(conn, &event, &mut self.frontend);
            self.send_link_input(input);
            return None;
        }
        let following = self.lender.backend().map(|backend| backend.following().0);
        let is_due = matches!(event, AdminEvent::Due(_));
        let Some(following) = following.filter(|it| is_due && it.is_passing()) else {
            return Some(event);
        };
        match self.coordinator.word_for_source(conn, following.source_kind(), self.frontend.clock())
        {
            None => return Some(event),
            Some(Ok(command)) => following.pass(Errand::Admin(conn, command)),
            Some(Err(refusal)) => {
                self.coordinator.answer_for_source(conn, refusal, &mut self.frontend)
            }
        }
        self.attend();
        None
    }

    pub(super) fn handle_link_output(&mut self, output: LinkOutput) {
        let input = self.link_sockets.handle_output(output, &mut self.frontend);
        self.send_link_input(input);
    }

    /// Hands back the errands that are done, and sends on what the link has for its socket.
    #[cold]
    pub(super) fn attend_to_link(&mut self) {
        let Self { lender, frontend, coordinator, outbox, .. } = self;
        let Some(backend) = lender.backend() else { return };
        let (clock, (following, _)) = (backend.clock(), backend.following());
        while let Some(passed) = following.poll_passed(clock) {
            match passed {
                Passed::Window(window, calls, replies) => {
                    frontend.handle_passed(window, calls, &replies)
                }
                Passed::Lost(window) => frontend.handle_lost(window),
                Passed::Admin(conn, Some(reply)) => {
                    coordinator.answer_for_source(conn, reply.line(), frontend)
                }
                // It becomes due again, and then runs here.
                Passed::Admin(conn, None) => _ = frontend.handle_admin_reply(conn, &[], true),
            }
        }
        if let Some((home, output)) = following.poll_output() {
            outbox.send(home, Content::LinkOutput(Box::new(output)));
        }
    }

    fn send_link_input(&mut self, input: Option<LinkInput>) {
        let Some(input) = input else { return };
        let (id, is_last) = (input.id, input.is_last);
        self.outbox.send(id.shard, Content::LinkInput(Box::new(input)));
        if is_last && let Some(cut) = self.coordinator.cut(id.session, self.frontend.clock()) {
            self.outbox.send(cut.destination(), Content::Broadcast(cut));
        }
    }
}
