#pragma once

#include "algorithms/verifier.hpp"

namespace tutti::verifier {

// Throws unless one rank's schedule is within the format's limits. This check runs no steps.
void check_form(const Claim& claim, int rank);

// How many blocks the rank's buffer has; 0 if it is null there.
int blocks_in(Where buffer, const Claim& claim, int rank);

}  // namespace tutti::verifier
