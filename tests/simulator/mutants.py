"""Safety rules, each with the edit to the production source that takes it out."""

import contextlib
import inspect
import textwrap
from typing import NamedTuple

from bookies.client import recovery
from bookies.client.reader import read_entries
from bookies.client.rollback_check import RollbackCheck
from bookies.journal import commits, reuse, scan
from bookies.journal.group_commit import GroupCommit
from bookies.journal.journal import Journal
from bookies.server import dropping, duplicate_check
from bookies.server.generation import Generation
from bookies.server.journal_eraser import JournalEraser
from bookies.server.service import Service
from brokers.access.freshness import Freshness
from brokers.admin.erasing import Erasures
from brokers.admin.erasure_jobs import ErasureJobs
from brokers.admin.key_index_steps import KeyIndexSteps
from brokers.core.publish_session import PublishSession
from brokers.groups import seeds
from brokers.groups.shard import GroupShard
from brokers.log import salvage, takeover
from brokers.log.key_history import KeyHistory
from brokers.log.keyed import KeyedLog
from brokers.log.partition import Partition
from brokers.log.producers import Producers
from brokers.log.reading import Reading
from brokers.log.receipts import Receipts
from brokers.log.roller import Roller
from brokers.ownership.store_check import StoreCheck
from brokers.subscriptions.dead_letters import DeadLetterMover
from brokers.subscriptions.shard import Shard
from brokers.transactions.append_steps import AppendSteps
from brokers.transactions.appends import Appends
from brokers.transactions.machine import Transactions
from cursor.groups.group import Group
from cursor.groups.reconcile import Reconciler
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.orders import ByKey
from metadata.cluster import halt
from metadata.cluster.clock import ClusterClock
from metadata.cluster.store_location import inspect_place
from metadata.topics import partitions
from metadata.topics.manifest_summaries import least_manifest
from metadata.topics.partitions import load_partition, swap_partition
from metadata.topics.receipts import page_number
from offloader.backup.restore import chain, survivors
from offloader.backup.restore import erasures as restored_erasures
from offloader.backup.restore import topics as restored_topics
from offloader.backup.restore.partitions import PartitionRestorer
from offloader.backup.restore.tail import Outline
from offloader.backup.restore.transactions import Judgement
from offloader.catalog.publisher import Publisher
from offloader.catalog.store_stamps import StoreStamps
from offloader.deletion import sweep
from offloader.erasure.eraser import Eraser
from offloader.files import reservations, transaction_spans
from offloader.files.editor import Editor
from offloader.files.group_logs import copy_log, without_reasons
from offloader.files.offload_schedule import Mover
from offloader.files.summary import record_commit
from tests.brokers.subscriptions import test_redrive_stories as redrives
from tests.events import test_atomic as atomic
from tests.events import test_together as together
from tests.simulator import test_bookies as bookie_cases
from tests.simulator import test_erasure as erased
from tests.simulator import test_key_scans as scans
from tests.simulator import test_long_transactions as long_transactions
from tests.simulator import test_receipts as receipts
from tests.simulator import test_restore as restores
from tests.simulator import test_reused_files as reused
from tests.simulator import test_salvage as salvages
from tests.simulator import test_seals as seals
from tierlog.cold.recent import RecentManifests


class Mutant(NamedTuple):
    scenario: str
    function: object
    old: str
    new: str
    fault: str = ""
    """A kind of fault that exposes it within few seeds. Only the tests take this short cut."""
    story: object = None
    """A scripted case that exposes it at once, which the tests run in place of the scenario."""


async def swap_whatever_the_epoch(owned_record, change):
    """Write the owner's own view of the record over whatever is there now."""
    new = change(owned_record.record)
    while not (
        swapped := await swap_partition(
            owned_record._store,
            owned_record.partition,
            await load_partition(owned_record._store, owned_record.partition),
            new,
        )
    ):
        pass
    owned_record.observe(*swapped)


_BLIND_SWAP = f"__import__('sys').modules[{__name__!r}].swap_whatever_the_epoch"

MUTANTS = {
    "raise-in-sweep": Mutant(
        "cold",
        sweep.sweep,
        "await raise_version(context, partition, old, over_ms)",
        # Kept where it also forgets replaced files, so that only a loss can fail the run.
        "await raise_version(context, partition, old, over_ms) if old.document.replaced else old",
    ),
    "sweep-counter": Mutant("cold", Editor.edit, "self.manifest.sweeps != self._sweeps", "False"),
    "table-before-sweep": Mutant("cold", sweep.sweep, "context.tables and topic", "False"),
    "broker-sees-probe": Mutant(
        "cold", StoreStamps._ask_brokers, "not sighting.found", "False", "offloader_on_a_copy"
    ),
    "known-location": Mutant(
        "cold", StoreCheck._judge, "not standing.is_known", "False", "broker_on_a_copy"
    ),
    "stamp-ahead": Mutant(
        "cold", inspect_place, "serial > (place.issued if place else 0)", "False", "backup_put_back"
    ),
    "stamp-behind": Mutant(
        "cold", StoreStamps.stamp, "is_due and not standing.is_behind", "True", "store_put_back"
    ),
    "summary-before-commit": Mutant(
        "cold", least_manifest, "Reached(summary.version, max", "Reached(-1, min", "lost_manifest"
    ),
    "summary-before-replay": Mutant(
        "cold", RecentManifests._fetch, "not self.reached", "True", "lost_manifest"
    ),
    "summary-for-spark": Mutant("cold", Publisher.note_partition, "topic and end_offset", "False"),
    "manifest-before-eviction": Mutant(
        "cold", Mover.evict, "await self.check(topic, partition)", "pass", "lost_manifest"
    ),
    "copy-of-manifest": Mutant(
        "cold",
        record_commit,
        "await _write_copy(context, partition, manifest)",
        "pass",
        "lost_manifest",
    ),
    "expiry-by-the-earlier-time": Mutant(
        "cold",
        ClusterClock.earliest_ms,
        "cluster_ms < wall_ms - TOLERANCE_MS",
        "False",
        "clock_jump",
    ),
    "dates-by-the-later-time": Mutant(
        "cold", ClusterClock.now_ms, "max(cluster_ms, wall_ms)", "wall_ms", "clock_jump"
    ),
    "saved-time": Mutant("cold", ClusterClock.start, "self._take(saved)", "pass", "clock_jump"),
    "brokers-time": Mutant(
        "cold", ClusterClock._vote, "abs(median_ms) > TOLERANCE_MS", "False", "clock_wrong_at_start"
    ),
    "fence": Mutant(
        "log", Service._append, "epoch < self._fences.get(segment.partition, 0)", "False", "zombie"
    ),
    "boot-number": Mutant(
        "log",
        Service._append,
        "request.boot != self._journal.state.boot",
        "False",
        "zombie_outlives_its_fences",
    ),
    "answer-quorum": Mutant(
        "log", recovery.can_choose, "count - segment.ack_quorum + 1", "1", "damage_in_a_bare_quorum"
    ),
    "doubt-after-damage": Mutant(
        "log", recovery.can_choose, "answer.doubt == Doubt.NONE", "True", "damage_in_a_bare_quorum"
    ),
    "write-back": Mutant(
        "log",
        recovery.recover,
        "await _write_back(pool, partition, closed, present)",
        "tuple(r for r in closed.replicas if answers[r.bookie].end_offset == longest.end_offset)",
        "lose_the_only_holder",
    ),
    "sync-before-acknowledging": Mutant(
        "log", GroupCommit._write_and_sync, "self._file.sync()", "pass", "power_cut"
    ),
    "magic-of-each-life": Mutant(
        "log",
        commits.layout_of,
        "state.salt + file",
        "state.salt",
        story=reused.test_a_restart_on_a_reused_file_finds_no_damage.story,
    ),
    "commit-names-its-entries": Mutant(
        "log",
        commits.Layout._read_commit,
        "not _has(data, at, lead)",
        "False",
        story=reused.test_an_old_entry_in_the_place_of_a_new_one_does_not_pass_for_it.story,
    ),
    "end-mark-is-written": Mutant(
        "log",
        commits.Layout.encode,
        "if not self.end_mark",
        "if True",
        story=reused.test_a_restart_on_a_reused_file_finds_no_damage.story,
    ),
    "end-mark-is-required": Mutant(
        "log",
        commits.Layout.ends_at,
        "is_marked and ",
        "",
        story=reused.test_any_sectors_of_a_torn_write_give_all_of_it_or_nothing.story,
    ),
    "mark-before-rename": Mutant(
        "log",
        reuse.prepare_file,
        "file.write(0, [layout.end_mark])",
        "pass",
        story=reused.test_a_crash_or_an_error_at_every_step_loses_nothing_and_is_no_damage.story,
    ),
    "only-an-empty-file-is-unknown": Mutant(
        "log",
        scan._is_only_prepared,
        "== mark",
        "is not None",
        story=reused.test_a_reused_file_with_commits_is_newer_than_an_old_state.story,
    ),
    "listed-after-the-read": Mutant(
        "log",
        Journal._check_listed,
        "not self._listed.issuperset",
        "not any",
        story=reused.test_a_read_that_outlasts_its_file_returns_no_entry_of_another_segment.story,
    ),
    "bookie-told-of-damage": Mutant(
        "log",
        read_entries,
        "checked=True",
        "checked=False",
        story=bookie_cases.test_damage_that_a_read_finds_is_mended.story,
    ),
    "erasure-cuts-tails": Mutant(
        "log",
        JournalEraser._run,
        "await journal.cut_tails()",
        "pass",
        story=reused.test_an_erasure_reaches_spares_and_the_rest_of_the_file_in_use.story,
    ),
    "erasure-at-a-start": Mutant(
        "log",
        JournalEraser.catch_up,
        "await self._run()",
        "pass",
        story=erased.test_a_start_cleans_a_folder_from_before_an_erasure.story,
    ),
    "no-reuse-in-an-erasure": Mutant(
        "log",
        JournalEraser._run,
        "journal.trash.without_spares()",
        "contextlib.nullcontext()",
        story=reused.test_a_file_that_an_erasure_has_emptied_is_not_reused.story,
    ),
    "epoch-in-roll": Mutant(
        "log",
        Roller._resolve,
        "self._owned_record.update(",
        f"{_BLIND_SWAP}(self._owned_record, ",
        "freeze_in_takeover",
    ),
    "successor-is-announced": Mutant(
        "log", Roller._switch, "replace(record, successor=successor)", "record", "die_in_a_roll"
    ),
    "successor-is-recovered": Mutant(
        "log", takeover._close, "and recovered.certain", "and False", "die_in_a_roll"
    ),
    "successor-is-kept": Mutant(
        "log",
        dropping._dropped_from,
        "record.named_segments",
        "record.segments",
        story=seals.test_bookies_keep_and_serve_a_successor.story,
    ),
    "successor-is-read": Mutant(
        "log",
        Reading._segments,
        "_record.segments",
        "_record.record.segments",
        story=seals.test_bookies_keep_and_serve_a_successor.story,
    ),
    "successor-is-copied": Mutant(
        "log",
        copy_log,
        "if later and",
        "if False and",
        story=seals.test_a_log_is_copied_with_its_successor.story,
    ),
    "successor-is-fenced-in-salvage": Mutant(
        "log",
        takeover._close,
        "elif successor",
        "elif False",
        story=seals.test_a_salvage_stops_the_writer_of_a_successor.story,
    ),
    "successor-waits-for-format-2": Mutant(
        "log",
        Roller._roll_once,
        "format.current >= 2",
        "format.current >= 1",
        story=seals.test_format_1_has_no_successors.story,
    ),
    "drain-before-switch": Mutant(
        "log",
        Roller._switch,
        "    if self.writer and writer.quorum.reachable and",
        "    self._sent_offset = appender.end_offset\n    if",
        story=seals.test_a_successor_gets_nothing_before_the_drain.story,
    ),
    "record-before-next-roll": Mutant(
        "log",
        Roller._roll_once,
        "await self._resolve()",
        "self.writer or await self._resolve()",
        story=seals.test_a_full_successor_takes_writes_until_it_is_listed.story,
    ),
    "new-page-after-takeover": Mutant(
        "log",
        page_number,
        "return",
        "return -1 or",
        story=receipts.test_without_etcd_a_write_that_could_not_be_remembered_is_not_taken.story,
    ),
    "epoch-in-takeover": Mutant(
        "log",
        takeover._close,
        "owned_record.update(roll.apply)",
        f"{_BLIND_SWAP}(owned_record, roll.apply)",
        "freeze_in_takeover",
    ),
    "generation-in-etcd": Mutant(
        "log", Generation._not_behind, "found.number < self._floor", "False", "old_etcd"
    ),
    "segment-newer-than-its-record": Mutant(
        "log", dropping.fate_of_unlisted, "Fate.UNHEARD_OF", "Fate.DROPPED", "old_etcd"
    ),
    "rollback-check-before-takeover": Mutant(
        "log", RollbackCheck.require, "not self._heard", "False", "old_etcd"
    ),
    "halt-stops-all": Mutant(
        "log", halt.obey_halt, "cache.listeners.append(changed)", "pass", "old_etcd"
    ),
    "absence-is-no-evidence": Mutant(
        "log",
        dropping.find_dropped,
        "await is_purged(store, partition.topic_id)",
        "True",
        "lost_partition_key",
    ),
    "mark-of-a-used-partition": Mutant(
        "log", partitions.mark_used, "used_key(partition)", "'elsewhere'", "lost_partition_key"
    ),
    "doubt-after-restart": Mutant(
        "log", Service._fence, "request.boot < self._first_boot", "False", "disk_snapshot"
    ),
    "generation-on-disk": Mutant(
        "log", Generation.resume, "return max(found.boot, boot)", "return 0", "disk_snapshot"
    ),
    "live-bookie-stays": Mutant(
        "log",
        duplicate_check.outlast_predecessor,
        "await store.get(LIVE_BOOKIES + bookie)",
        "None",
        "copied_folder",
    ),
    "passed-names-are-plugged": Mutant(
        "erasure",
        reservations.reserve,
        "not is_first and name_offset is not None",
        "False",
        story=erased.test_a_put_that_arrives_after_the_erasure_brings_nothing_back.story,
    ),
    "every-bookie-erases": Mutant(
        "erasure",
        Eraser._clean_servers,
        'bookie.state != "lost"',
        "bookie.id in nodes.live_bookies",
    ),
    "dead-entries-in-live-files": Mutant(
        "erasure", JournalEraser._tainted_files, "any(map(self._is_erased, segments))", "False"
    ),
    "every-partition-is-searched": Mutant(
        "erasure-by-scan", ErasureJobs.used_partitions, "each.revision or ", ""
    ),
    "head-ends-last": Mutant(
        "erasure-by-scan", Eraser._unfinished_part, 'part.stage != "done"', "False"
    ),
    "keys-are-checked-twice": Mutant(
        "late-index",
        KeyIndexSteps._ask,
        "old.check.checked_offset",
        "end_offset",
        story=scans.test_a_stray_that_comes_after_the_first_seal_rules_the_index_out.story,
    ),
    "index-ends-in-the-bucket-first": Mutant(
        "late-index",
        KeyIndexSteps._after_ending,
        "(named.id, named.key_indexing) != (topic.id, topic.key_indexing)",
        "False",
        story=scans.test_the_index_ends_only_once_the_bucket_knows.story,
    ),
    "known-retry": Mutant("producers", Producers.offset_of, "return written.offset", "pass"),
    "saved-before-dropped": Mutant(
        "producers", Receipts._save, "[Put(key, formats.encode(page))]", "[]"
    ),
    "retry-before-refusal": Mutant(
        "producers", PublishSession._refuse_unless_stored, "is_refusal(error)", "False"
    ),
    "member-commits": Mutant(
        "groups", Group.commit, "self.rebalancer.authenticate(caller, now)", "pass"
    ),
    "revoke-before-grant": Mutant(
        "consumer-groups", Reconciler.grantable, "self._is_free(part)", "True"
    ),
    "consumer-commits": Mutant(
        "consumer-groups", Group.commit, "self.reconciler.vouch(caller, positions)", "positions"
    ),
    "durable-commit": Mutant(
        "groups",
        GroupShard.commit,
        "async with self.log.answering()",
        "if True",
        "crash_owner_in_flight",
    ),
    "stable-offset": Mutant(
        "transactions", Producers.stable_offset, "return oldest.first_offset", "pass"
    ),
    "pending-key": Mutant(
        "events",
        KeyedLog.append,
        "self.pages.is_absent(hash_key(key), known.end_offset, self.pages.end_offset)",
        "True",
    ),
    "pending-key-together": Mutant(
        "events",
        KeyedLog._version_in_memory,
        "since, self.pages.end_offset",
        "since, self._appender.end_offset",
        story=together.test_a_pending_write_or_an_open_transaction_keeps_its_key_out.story,
    ),
    "retry-together": Mutant(
        "events",
        KeyedLog.append_together,
        "self._appender.first_try(batch.header, condition.request_id) is None",
        "True",
        story=together.test_a_retry_is_not_stored_again_once_its_key_is_gone.story,
    ),
    "receipt-for-each-together": Mutant(
        "events",
        KeyedLog.append_together,
        "list_request_ids(writes)",
        "writes[0][0]",
        story=together.test_only_the_appends_that_are_right_are_stored_and_as_one_batch.story,
    ),
    "pending-key-of-a-part": Mutant(
        "transfers",
        KeyedLog.append_part,
        "self._is_current(hash_key(each.key), known, offset)",
        "True",
    ),
    "conflict-aborts-the-parts": Mutant(
        "transfers", AppendSteps._drive, "if result.conflict:", "if False:"
    ),
    "receipt-of-an-atomic-append": Mutant(
        "transfers",
        Appends.commit,
        "self._store(receipt)",
        "pass",
        story=atomic.test_a_retry_gets_the_first_answer_for_its_time_though_the_keys_are_gone.story,
    ),
    "history-waits-for-the-marker": Mutant(
        "transfers",
        KeyHistory.undecided_offset,
        "not (found.entry and is_part(found.entry))",
        "True",
        story=atomic.test_who_has_seen_one_key_changed_finds_the_other_changed.story,
    ),
    "uncommitted-parts-are-screened": Mutant(
        "transfers", Reading.screened, "not any(map(is_part, read.entries))", "True"
    ),
    "confirmed-conflict": Mutant(
        "events", KeyedLog._refuse, "await self._confirm()", "pass", "zombie"
    ),
    "receipts-in-takeover": Mutant(
        "events",
        takeover.replayed,
        "producers.keep_receipt(entry)",
        "pass",
        "crash_owner_in_flight",
    ),
    "key-stays-with-its-holder": Mutant(
        "subscriptions", ByKey.choose, "lane.held and lane.holder != consumer", "False"
    ),
    "lost-reply-comes-again": Mutant(
        "subscriptions", Dispatcher.enter_epoch, "epoch == consumer.epoch", "True"
    ),
    "lost-prefetch-comes-again": Mutant(
        "subscriptions", Dispatcher.enter_epoch, "consumer.untried if", "BitMap64() if"
    ),
    "untried-cannot-fail": Mutant(
        "subscriptions", Dispatcher.nack, "consumer.untried & offsets", "BitMap64()"
    ),
    "a-rejection-is-final": Mutant("share-groups", Dispatcher.reject, "REJECTED", "1"),
    "acknowledged-is-not-read-again": Mutant(
        "share-groups", Dispatcher.admit_all, "offsets - self.cursor.acks.beyond", "offsets"
    ),
    "dead-letter-is-stored": Mutant(
        "subscriptions",
        DeadLetterMover._write,
        "await self._copy(topic, number, batch, permit)",
        "pass",
    ),
    "letters-are-taken-once": Mutant(
        "subscriptions",
        Dispatcher.redrive,
        "each[1] >= first",
        "True",
        story=redrives.test_a_step_that_arrives_late_sends_nothing_again.story,
    ),
    "redrive-is-stored": Mutant(
        "subscriptions",
        Dispatcher.redrive,
        "self._emit(change)",
        "pass",
        story=redrives.test_letters_go_back_once_and_to_their_own_subscription.story,
    ),
    "second-letters-are-noted": Mutant(
        "dead-letters",
        DeadLetterMover._check_earlier,
        "await note_second_letter(store, source)",
        "pass",
        story=redrives.test_a_second_letter_does_not_slip_past_an_erasure.story,
    ),
    "cumulative-within-a-reply": Mutant(
        "subscriptions", Dispatcher.maybe_missed, "return consumer.held", "return BitMap64()"
    ),
    "dead-letters-are-erased": Mutant(
        "dead-letters", Erasures._erase_letters, "= letters.last_offset", "= -1"
    ),
    "reasons-are-erased": Mutant(
        "dead-letters",
        Shard.forget_reasons,
        "cursor.failures.forget_reasons(gone)",
        "pass",
        story=redrives.test_an_erasure_removes_the_reasons_of_its_own_messages.story,
    ),
    "joint-reasons-are-erased": Mutant(
        "dead-letters",
        Shard.forget_joint_reasons,
        "erased_topic_id == self.partition.topic.id",
        "False",
        story=redrives.test_an_erasure_removes_a_reason_given_for_several_messages.story,
    ),
    "letters-hold-no-joint-reason": Mutant(
        "dead-letters",
        DeadLetterMover._letter,
        "failures.lasting_reason(",
        "failures.reason(",
        story=redrives.test_no_letter_holds_a_reason_given_for_several_messages.story,
    ),
    "copies-hold-no-reason": Mutant(
        "dead-letters",
        without_reasons,
        "_REASON not in batches",
        "True",
        story=redrives.test_an_erasure_removes_the_reasons_of_its_own_messages.story,
    ),
    "redriven-letters-are-forgotten": Mutant(
        "dead-letters",
        Shard.forget_letters,
        "self._letters.has_read(holder)",
        "False",
        story=redrives.test_erasing_a_letter_leaves_nothing_of_its_redriven_message.story,
    ),
    "letters-wait-for-erasures": Mutant(
        "dead-letters", DeadLetterMover._permit, "job.erasure.may_cover(first_offset)", "False"
    ),
    "permits-are-revoked": Mutant(
        "dead-letters", Partition.revoke_permits, "revocations + 1", "revocations"
    ),
    "users-go-stale": Mutant(
        "revocation", Freshness.renew, "await _is_down_for_all(nodes, peers)", "True"
    ),
    "confirmed-end": Mutant(
        "log",
        Partition.confirmed_offsets,
        "writer is None or not await writer.confirm()",
        "False",
        "zombie",
    ),
    "restore-cuts-at-the-next-segment": Mutant(
        "restore",
        chain.chain,
        "end_offset = next_first",
        "end_offset = _NO_END",
        story=restores.test_a_replica_that_outran_its_closed_end_gives_way_to_the_next_segment.story,
    ),
    "restore-takes-the-last-rival": Mutant(
        "restore",
        chain.chain,
        "max(group",
        "min(group",
        story=restores.test_a_segment_that_was_closed_as_empty_gives_way_to_a_later_one.story,
    ),
    "restore-starts-at-the-manifest": Mutant(
        "restore",
        PartitionRestorer.restore,
        "piece.first_offset >= manifest.end_offset",
        "True",
        story=restores.test_every_record_keeps_its_offset_and_the_next_one_follows.story,
    ),
    "restore-skips-the-purged": Mutant(
        "restore",
        restored_topics._unnamed,
        "found and found.document.deleted",
        "False",
        story=restores.test_a_lagging_bookie_revives_nothing_that_was_erased_or_purged.story,
    ),
    "restore-needs-a-quorum": Mutant(
        "restore",
        survivors.take_attendance,
        "doubtful + len(lost) < quorum",
        "True",
        story=restores.test_with_two_bookies_missing_offsets_resume_after_a_gap.story,
    ),
    "restore-doubts-damage": Mutant(
        "restore",
        survivors.take_attendance,
        "bookie.damaged",
        "False",
        story=restores.test_with_one_missing_and_one_damaged_offsets_resume_after_a_gap.story,
    ),
    "restore-aborts-the-open": Mutant(
        "restore",
        Outline.abort_open,
        "who not in committing",
        "False",
        story=restores.test_a_decided_commit_is_finished_and_an_open_transaction_aborted.story,
    ),
    "restore-finishes-commits": Mutant(
        "restore",
        Outline.abort_open,
        "who not in committing",
        "True",
        story=restores.test_a_decided_commit_is_finished_and_an_open_transaction_aborted.story,
    ),
    "restore-counts-the-parts": Mutant(
        "restore",
        Judgement._counts,
        "len(holders) >= commit.partitions",
        "True",
        story=restores.test_the_bucket_alone_gives_only_whole_transactions.story,
    ),
    "restore-rewinds-positions": Mutant(
        "restore",
        seeds._without_broken,
        "not staged[key, each]",
        "False",
        story=restores.test_a_position_does_not_outlive_the_records_of_its_transaction.story,
    ),
    "restore-finds-the-erased-key": Mutant(
        "restore",
        restored_erasures._job,
        "not is_lost(old.last_offset)",
        "True",
        story=restores.test_an_erasure_is_finished_though_the_record_that_names_its_key_is_lost.story,
    ),
    "last-epoch-is-fenced": Mutant(
        "transactions",
        Transactions._authenticate,
        "transaction.producer.epoch != producer.epoch",
        "transaction.producer.epoch - producer.epoch not in (0, 1)",
    ),
    "empty-abort-raises-the-epoch": Mutant(
        "transactions",
        Transactions.decide_and_renew,
        "self._next_producer(key, unused_id)",
        "self._next_producer(key, unused_id) if old.targets else producer",
    ),
    "new-id-after-a-restore": Mutant(
        "restore",
        Transactions.needs_id,
        "old.restored",
        "False",
        story=long_transactions.test_a_producer_starts_again_though_its_epochs_are_lost.story,
    ),
    "notes-outlast-the-time-out": Mutant(
        "restore",
        transaction_spans._outdated,
        "progress.overtime_ms",
        "0",
        story=long_transactions.test_the_notes_on_a_long_transaction_last_until_it_is_whole.story,
    ),
    "salvage-aborts-in-a-sealed-segment": Mutant(
        "transactions",
        salvage._give_up,
        "segment.has_aborts",
        "False",
        story=salvages.test_transactions_that_may_have_aborted_in_a_lost_segment_stay_hidden.story,
    ),
    "salvage-aborts-in-an-open-segment": Mutant(
        "transactions",
        salvage.with_gap_at_end,
        "bool(producers.transactions)",
        "False",
        story=salvages.test_an_abort_in_a_lost_open_segment_is_not_undone_by_the_next_commit.story,
    ),
}


@contextlib.contextmanager
def without(rule):
    _, function, old, new, *_ = MUTANTS[rule]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{function.__qualname__} no longer has {old!r} once"
    edited = {}
    exec(source.replace(old, new), function.__globals__, edited)
    original, function.__code__ = function.__code__, edited[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original
