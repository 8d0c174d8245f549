#pragma once

// Starts the definition of pncclName, and makes ncclName a weak alias, so that a profiler can wrap it.
// NCCL's types have the layout and values of Tutti's, so they go by Tutti's names.
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are a type and a parameter list.
#define TUTTI_NCCL_EXPORT(Result, Name, parameters)                                                      \
  extern "C"                                                                                             \
      [[gnu::visibility("default"), gnu::weak, gnu::alias("pnccl" #Name)]] Result nccl##Name parameters; \
  extern "C" [[gnu::visibility("default")]] Result pnccl##Name parameters

// Defines ncclName as tuttiName.
#define TUTTI_NCCL_FORWARD(Name, parameters, arguments)          \
  TUTTI_NCCL_EXPORT(tuttiResult_t, Name, parameters) {           \
    return tutti::nccl::noted(TUTTI_API(tutti##Name) arguments); \
  }
// NOLINTEND(bugprone-macro-parentheses)
