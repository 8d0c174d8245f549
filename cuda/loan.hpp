// Device code by which the ranks of one process lend each other their buffers for an all-reduce. Each job
// goes through these stages with the same job of every peer:
//
//   greeting   posts its call and its buffers, and compares the peers' calls with its own
//   answering  says whether peers may use those buffers. Unless all say yes, the ordinary schedule runs
//   working    folds its tiles of every input into every output
//   closing    says that it is done with the peers' buffers, and waits until they are done with its own
//   checking   makes sure that no peer took its buffers back early
//
// From its answer to the end of closing a job is bound: it does not give up when told to stop. That wait is
// short, because a job answers only when all its peers have greeted. So they are running, and each will
// either answer or say that it has gone. Only the loss of a GPU breaks that, for which there is
// kLostNanoseconds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/block.hpp"
#include "cuda/chunks.hpp"
#include "cuda/ends.hpp"

namespace tutti::cuda {

inline constexpr std::int64_t kLostNanoseconds = 10'000'000'000;

enum class Answer : std::uint8_t { pending, yes, no, gone };

// Grows from one loan to the next.
TUTTI_DEVICE std::uint64_t word_for(const Loan& loan, Answer answer) {
  return loan.ticket * 4 + static_cast<std::uint64_t>(answer);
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

// ---- One thread for each peer ----

TUTTI_DEVICE void post(const Block& block, int peer) {
  const Loan& loan = block.cursor.loan;
  Mailbox* to = mailbox(block, peer, false);
  if (loan.stage == Loan::Stage::greeting) {
    const Header header = header_for(block.task.call, 0);
    device::store_relaxed(&to->call.first, header.first);
    device::store_relaxed(&to->call.second, header.second);
    device::store_relaxed(&to->input, reinterpret_cast<std::uint64_t>(block.task.input));
    device::store_relaxed(&to->output, reinterpret_cast<std::uint64_t>(block.task.output));
    device::store_release(&to->greeted, loan.ticket);
  } else if (loan.stage == Loan::Stage::answering) {
    device::store_release(&to->answer, word_for(loan, block.task.lends ? Answer::yes : Answer::no));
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

// A peer that has gone is waited for, like one that never came, until the host says why and stops the kernel.
TUTTI_DEVICE End::State look_at_lender(const Block& block, End& end, Answer& answer) {
  const Loan& loan = block.cursor.loan;
  if (loan.stage == Loan::Stage::greeting) return look_for_greeting(block, end);
  bool ready = false;
  if (loan.stage == Loan::Stage::closing) {
    ready = device::load_acquire(&mailbox(block, end.peer, true)->closed) == loan.ticket;
  } else {
    answer = answer_of(block, end.peer);
    ready = answer == Answer::yes || answer == Answer::no;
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
  enter(block.cursor.loan, Loan::Stage::working);
}

TUTTI_DEVICE void pass_stage(Block& block, bool refused) {
  Loan& loan = block.cursor.loan;
  if (loan.stage == Loan::Stage::greeting) return enter(loan, Loan::Stage::answering);
  if (loan.stage == Loan::Stage::closing) return enter(loan, Loan::Stage::checking);
  if (loan.stage == Loan::Stage::answering && !refused) return start_work(block);
  if (loan.stage == Loan::Stage::checking) block.program.lane_count = 0;  // nothing is left of the task
  enter(loan, Loan::Stage::none);
}

// Tells the peers, if they know of this loan, that the job has given up.
TUTTI_DEVICE void withdraw(Block& block) {
  Loan& loan = block.cursor.loan;
  const bool known =
      loan.stage > Loan::Stage::greeting || (loan.stage == Loan::Stage::greeting && loan.posted);
  TUTTI_NO_UNROLL
  for (int peer = 0; known && peer < block.station.ranks; ++peer) {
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
  bool refused = !block.task.lends;
  bool forsaken = false;
  TUTTI_NO_UNROLL
  for (int peer = device::thread_index(); peer < block.station.ranks; peer += device::thread_count()) {
    End& end = block.ends[peer];
    end.peer = static_cast<std::int16_t>(peer);
    end.state = End::State::ready;
    if (peer == block.station.rank) continue;
    if (!loan.posted) post(block, peer);
    Answer answer = Answer::pending;
    end.state = look_at_lender(block, end, answer);
    ready = ready && end.state == End::State::ready;
    refused = refused || answer == Answer::no;
    forsaken = forsaken || answer == Answer::gone;
  }
  ready = device::barrier_and(ready);
  refused = device::barrier_or(refused);
  forsaken = device::barrier_or(forsaken);
  if (leads()) {
    block.moves[0].first_end = 0;
    block.moves[0].end_count = block.station.ranks;
    loan.posted = true;
    if (forsaken) loan.bound = false;  // without that peer's yes, nobody starts to work
    if (ready) {
      end_wait(block);
      pass_stage(block, refused);
    }
  }
  device::barrier();
  return ready ? Round::moved : Round::stuck;
}

}  // namespace tutti::cuda
