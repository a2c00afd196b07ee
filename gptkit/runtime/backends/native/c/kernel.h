// All the code of a pass, compiled once for each instruction set over that set's integer products.
//
// The file that includes this one provides those, and:
//   KERNEL       the name to give the result
//   BYTE_BAND    how many rows of an int8 product it has the registers for
//   NIBBLE_BAND  the same for int4
//   BYTE_OFFSET  128 if it multiplies int8 weights by unsigned codes, and else 0
#pragma once

#include "products.h"
#include "head.h"
#include "attention.h"
#include "rowwise.h"

const Kernel KERNEL = {rowwise, remember, gather, bytes, nibbles, attend, head, shortlist};
