// Device code by which the ranks of one host lend each other their buffers for an all-reduce. Each job goes
// through these stages with the same job of every peer:
//
//   greeting   posts its call, and compares the peers' calls with its own
//   answering  says whether peers may use its buffers, and where. Unless all say yes, the call is staged
//   working    folds its tiles of every input into every output
//   closing    says that it is done with the peers' buffers, and waits until they are done with its own
//   checking   makes sure that nobody recalled the loan
//
// From its answer to the end of closing a job is bound: when told to stop, it recalls the loan, and all jobs
// close after their current tile. That is quick, because a job answers only when all its peers have greeted.
// So they are running, and each will either answer or say that it has gone. Only a GPU that is lost or
// stalled breaks that, for which there is kRecallNanoseconds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/block.hpp"
#include "cuda/chunks.hpp"
#include "cuda/ends.hpp"

namespace tutti::cuda {

inline constexpr std::int64_t kRecallNanoseconds = 500'000'000;

enum class Answer : std::uint8_t { pending, yes, no, gone };

// Grows from one loan to the next.
TUTTI_DEVICE std::uint64_t word_for(const Loan& loan, Answer answer) {
  return loan.ticket * 4 + static_cast<std::uint64_t>(answer);
}

// A recall is posted twice. All peers hear the notice before any hears the order to stop work, so a job that
// sees a peer close early has the notice too.
enum class Recall : std::uint8_t { notice, order };
TUTTI_DEVICE std::uint64_t word_for(const Loan& loan, Recall recall) {
  return loan.ticket * 2 + static_cast<std::uint64_t>(recall);
}

TUTTI_DEVICE Mailbox* mailbox(const Block& block, int peer, bool incoming) {
  const Peer* link = device::global(block.station.peers + peer);
  std::byte* area = incoming ? link->inbox : link->outbox;
  return reinterpret_cast<Mailbox*>(area + block.station.geometry.inbox_bytes()) + block.stripe;
}

TUTTI_DEVICE bool is_working(const Block& block) { return block.cursor.loan.stage == Loan::Stage::working; }
TUTTI_DEVICE bool is_negotiating(const Block& block) {
  return block.cursor.loan.stage != Loan::Stage::none && !is_working(block);
}

TUTTI_DEVICE std::byte* borrowed(const Block& block, int peer, Where buffer) {
  const Mailbox* from = mailbox(block, peer, true);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it travels as a word
  return reinterpret_cast<std::byte*>(
      device::load_relaxed(buffer == Where::input ? &from->input : &from->output));
}

TUTTI_DEVICE bool has_heard(const Block& block, int peer, Recall recall) {
  const std::uint64_t word = device::load_acquire(&mailbox(block, peer, true)->recall);
  return word == word_for(block.cursor.loan, recall) || word == word_for(block.cursor.loan, Recall::order);
}

// ---- One thread for each peer ----

// 0 if the peer had not opened the buffer when it made its call. What it has opened since does not count, as
// all jobs of a call must answer alike. Its greeting orders the rest.
TUTTI_DEVICE std::uint64_t address_for(const Block& block, int peer, const std::byte* buffer,
                                       std::uint32_t serial) {
  const auto address = reinterpret_cast<std::uint64_t>(buffer);
  if (device::global(block.station.peers + peer)->in_process) return address;
  const Export* offered = block.station.exports + serial % kMaxExports;
  const std::uint64_t current = device::load_relaxed(&offered->serial);
  const std::uint64_t since = device::load_relaxed(&offered->borrowers[peer].epoch);
  const std::uint64_t shift = device::load_relaxed(&offered->borrowers[peer].shift);
  const std::uint64_t epoch = device::load_relaxed(&mailbox(block, peer, true)->epoch);
  return current == serial && since != 0 && since <= epoch ? address + shift : 0;
}

// Follows the peer's greeting. False if it cannot reach the buffers.
TUTTI_DEVICE bool post_addresses(const Block& block, int peer) {
  if (!block.task.lends) return false;
  const std::uint64_t input = address_for(block, peer, block.task.input, block.task.input_serial);
  const std::uint64_t output = address_for(block, peer, block.task.output, block.task.output_serial);
  device::store_relaxed(&mailbox(block, peer, false)->input, input);
  device::store_relaxed(&mailbox(block, peer, false)->output, output);
  return input != 0 && output != 0;
}

TUTTI_DEVICE void post(const Block& block, int peer) {
  const Loan& loan = block.cursor.loan;
  Mailbox* to = mailbox(block, peer, false);
  if (loan.stage == Loan::Stage::greeting) {
    const Header header = header_for(block.task.call, 0);
    device::store_relaxed(&to->call.first, header.first);
    device::store_relaxed(&to->call.second, header.second);
    device::store_relaxed(&to->epoch, std::uint64_t{block.task.epoch});
    device::store_release(&to->greeted, loan.ticket);
  } else if (loan.stage == Loan::Stage::answering) {
    device::store_release(&to->answer, word_for(loan, loan.lends ? Answer::yes : Answer::no));
  } else if (loan.stage == Loan::Stage::closing) {
    device::store_release(&to->closed, loan.ticket);
  }
}

// A peer in the same call sends nothing through a FIFO before this job has answered, so a message there
// belongs to another call.
TUTTI_DEVICE End::State look_for_greeting(const Block& block, End& end) {
  Mailbox* from = mailbox(block, end.peer, true);
  if (device::load_acquire(&from->greeted) == block.cursor.loan.ticket) {
    end.header = &from->call.first;
    return matches(block.task.call, call_in(load_header(end))) ? End::State::ready : End::State::disagrees;
  }
  TUTTI_NO_UNROLL
  for (int channel = 0; channel < kPairChannel && block.stripe < block.station.geometry.stripes; ++channel) {
    end = peer_end(block, {}, end.peer, channel, true);
    if (stamps(load_header(end), end.message)) return End::State::disagrees;
  }
  return End::State::awaited;
}

TUTTI_DEVICE Answer answer_of(const Block& block, int peer) {
  const std::uint64_t word = device::load_acquire(&mailbox(block, peer, true)->answer);
  if (word / 4 == block.cursor.loan.ticket) return static_cast<Answer>(word % 4);
  // A peer can be at a later loan only if this one was refused, or if it has closed.
  return word / 4 < block.cursor.loan.ticket ? Answer::pending : Answer::no;
}

// What a thread has learnt from its peers.
struct Findings {
  bool refused = false;   // a buffer cannot be lent
  bool forsaken = false;  // a peer has gone without an answer
  bool recalled = false;
};

// A peer that has gone, or has recalled the loan, is waited for like one that never came, until the host says
// why and stops the kernel.
TUTTI_DEVICE End::State look_at_lender(const Block& block, End& end, Findings& findings) {
  const Loan& loan = block.cursor.loan;
  bool ready = false;
  if (loan.stage == Loan::Stage::greeting) {
    const End::State state = look_for_greeting(block, end);
    findings.refused |= state == End::State::ready && !post_addresses(block, end.peer);
    return state;
  }
  if (loan.stage == Loan::Stage::answering) {
    const Answer answer = answer_of(block, end.peer);
    findings.refused |= !loan.lends || answer == Answer::no;
    findings.forsaken |= answer == Answer::gone;
    findings.recalled |= has_heard(block, end.peer, Recall::order);
    ready = answer == Answer::yes || answer == Answer::no;
  } else if (loan.stage == Loan::Stage::closing) {
    ready = device::load_acquire(&mailbox(block, end.peer, true)->closed) == loan.ticket;
  } else {
    ready = loan.recalled_at == 0 && !has_heard(block, end.peer, Recall::notice);
  }
  return ready ? End::State::ready : End::State::awaited;
}

// ---- Thread 0 ----

TUTTI_DEVICE void enter(Loan& loan, Loan::Stage stage) {
  loan.stage = stage;
  loan.posted = false;
  loan.bound = stage >= Loan::Stage::answering && stage <= Loan::Stage::closing;
}

// This work never waits, so the job keeps its block until the end of it.
TUTTI_DEVICE void start_work(Block& block) {
  Task& task = block.task;
  const std::uint64_t bytes = task.tiling.total;
  task.tiling = {bytes, bytes, task.loan_tile, task.loan_tiles};
  task.flagged = false;
  block.program = *device::global(block.station.loan_program);
  block.cursor.lanes[0] = {static_cast<std::uint64_t>(block.station.rank * task.loan_jobs + block.stripe), 0,
                           0};
  if (block.cursor.next_look == 0) block.cursor.next_look = device::nanoseconds() + kLookNanoseconds;
  enter(block.cursor.loan, Loan::Stage::working);
}

TUTTI_DEVICE void pass_stage(Block& block, Findings findings) {
  Loan& loan = block.cursor.loan;
  if (loan.stage == Loan::Stage::greeting) {
    loan.lends = !findings.refused;
    return enter(loan, Loan::Stage::answering);
  }
  if (loan.stage == Loan::Stage::answering && !findings.refused)
    return findings.recalled || loan.recalled_at != 0 ? enter(loan, Loan::Stage::closing) : start_work(block);
  if (loan.stage == Loan::Stage::closing || loan.recalled_at != 0) return enter(loan, Loan::Stage::checking);
  if (loan.stage == Loan::Stage::checking) block.program.lane_count = 0;  // nothing is left of the task
  enter(loan, Loan::Stage::none);
}

TUTTI_DEVICE void recall(Block& block, std::uint64_t now) {
  block.cursor.loan.recalled_at = now | 1;
  TUTTI_NO_UNROLL
  for (int i = 0; i < 2 * block.station.ranks; ++i) {
    const int peer = i % block.station.ranks;
    if (peer == block.station.rank) continue;
    device::store_release(&mailbox(block, peer, false)->recall,
                          word_for(block.cursor.loan, i == peer ? Recall::notice : Recall::order));
  }
}

// For a bound job that must stop. Recalls the loan if it has not yet.
TUTTI_DEVICE bool has_recalled_in_vain(Block& block, std::uint64_t now) {
  if (block.cursor.loan.recalled_at == 0) recall(block, now);
  return static_cast<std::int64_t>(now - block.cursor.loan.recalled_at) > kRecallNanoseconds;
}

// Past the last if the loan is recalled.
TUTTI_DEVICE std::uint64_t next_lent_tile(Block& block) {
  const std::uint64_t tile = block.cursor.lanes[0].tile + block.station.ranks * block.task.loan_jobs;
  const std::uint64_t now = device::nanoseconds();
  if (tile >= block.task.tiling.tiles || !look_is_due(block.cursor, now)) return tile;
  bool recalled = must_stop(block);
  if (recalled) recall(block, now);
  TUTTI_NO_UNROLL
  for (int peer = 0; peer < block.station.ranks && !recalled; ++peer)
    recalled = peer != block.station.rank && has_heard(block, peer, Recall::order);
  return recalled ? block.task.tiling.tiles : tile;
}

// Tells the peers, if they await the job's answer, that it has given up.
TUTTI_DEVICE void withdraw(Block& block) {
  Loan& loan = block.cursor.loan;
  const bool awaited = loan.stage == Loan::Stage::greeting && loan.posted;
  TUTTI_NO_UNROLL
  for (int peer = 0; awaited && peer < block.station.ranks; ++peer) {
    if (peer != block.station.rank)
      device::store_release(&mailbox(block, peer, false)->answer, word_for(loan, Answer::gone));
  }
  enter(loan, Loan::Stage::none);
}

// ---- The block ----

// Tries to pass a stage. If it is stuck, the ends of lane 0 say on which peers.
TUTTI_DEVICE_OUTLINED Round negotiate() {
  Block& block = this_block();
  Loan& loan = block.cursor.loan;
  bool ready = true;
  Findings findings;
  TUTTI_NO_UNROLL
  for (int peer = device::thread_index(); peer < block.station.ranks; peer += device::thread_count()) {
    End& end = block.ends[peer];
    end.peer = static_cast<std::int16_t>(peer);
    end.state = End::State::ready;
    if (peer == block.station.rank) continue;
    if (!loan.posted) post(block, peer);
    end.state = look_at_lender(block, end, findings);
    ready = ready && end.state == End::State::ready;
  }
  ready = device::barrier_and(ready);
  findings.refused = device::barrier_or(findings.refused);
  findings.forsaken = device::barrier_or(findings.forsaken);
  findings.recalled = device::barrier_or(findings.recalled);
  if (leads()) {
    block.moves[0].first_end = 0;
    block.moves[0].end_count = block.station.ranks;
    loan.posted = true;
    if (findings.forsaken) loan.bound = false;  // without that peer's yes, nobody starts to work
    if (ready) {
      end_wait(block);
      pass_stage(block, findings);
    }
  }
  device::barrier();
  return ready ? Round::moved : Round::stuck;
}

}  // namespace tutti::cuda
