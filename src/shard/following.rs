//! A shard's dispatch while it follows a source, or has the socket of another shard's link.

use super::Shard;
use super::backend::Backend;
use super::connection::AdminEvent;
use super::follow::{Errand, LinkInput, Passed};
use super::message::MessageBody;
use super::window::Effect;

impl Shard {
    /// In Pass, sends windows down the link and not to the owners of their keys. A window without
    /// keys runs here even during a hold, since the command that ends the hold may follow it.
    #[cold]
    pub(super) fn schedule_passing(&mut self, backend: &mut Backend) {
        let Self { frontend, router, outbox, host, .. } = self;
        let clock = frontend.clock();
        frontend.schedule(|mut window| {
            let is_whole = !window.lacks_value() || window.receive_value(&**host, []);
            let has_keys = window.unanswered().iter().any(|it| it.effect != Effect::Answered);
            match is_whole && has_keys {
                true => backend.following().0.pass(Errand::Window(window)),
                false => outbox.dispatch(window, clock, router),
            }
        });
        self.attend(backend);
    }

    /// In Pass, sends an admin command that acts on items down the link. Says whether it did.
    #[cold]
    pub(super) fn pass_admin_command(&mut self, event: &AdminEvent, backend: &mut Backend) -> bool {
        let (Self { frontend, coordinator, .. }, (following, _)) =
            (&mut *self, backend.following());
        let (&AdminEvent::Due(conn), true) = (event, following.is_passing()) else { return false };
        match coordinator.word_for_source(conn, following.source_kind(), frontend.clock()) {
            None => return false,
            Some(Ok(command)) => following.pass(Errand::Admin(conn, command)),
            Some(Err(refusal)) => coordinator.answer_for_source(conn, refusal, frontend),
        }
        self.attend(backend);
        true
    }

    /// Hands back the errands that are done, and sends on what the link has for its socket.
    #[cold]
    pub(super) fn attend_to_link(&mut self, backend: &mut Backend) {
        let Self { frontend, coordinator, outbox, .. } = self;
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
            outbox.send(home, MessageBody::LinkOutput(Box::new(output)));
        }
    }

    pub(super) fn send_link_input(&mut self, input: Option<LinkInput>) {
        let Some(input) = input else { return };
        let (id, is_last) = (input.id, input.is_last);
        self.outbox.send(id.shard, MessageBody::LinkInput(Box::new(input)));
        if is_last && let Some(cut) = self.coordinator.cut(id.session, self.frontend.clock()) {
            self.outbox.send(cut.destination(), MessageBody::Broadcast(cut));
        }
    }
}
