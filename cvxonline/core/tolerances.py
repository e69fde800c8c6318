"""The tolerances that several modules share."""

from cvxonline.core.primitives import EPSILON

# What one sum or product of rounded numbers may be off by, and what a few may.
LAST_DIGIT, LAST_DIGITS = 2 * EPSILON, 4 * EPSILON
# Numbers this close, relative to their terms, are one number written in two ways.
SAME = 16 * EPSILON
# The rounding of a value, a gradient or a projection, relative to its terms.
TERMS_ROUNDING = 32 * EPSILON
# What a computed point's rounding may add to a constraint, relative to the constraint's terms.
NOISE = 128 * EPSILON
# After an elimination, an entry this small beside its terms is what rounding left of a zero.
CANCELLED = 1024 * EPSILON
# How far outside a constraint a member may lie, as a share of how much that varies over the set.
MEMBERSHIP = 1e-9
# Units within this factor of each other cost a solver too few digits to be worth telling apart.
EVEN = 2.0**10
# People write a number at least this large for "no limit". Such a limit is kept like any other,
# but sets no centre, length or tolerance.
IDLE = 1e10
# Stands in for a divisor of zero, where the dividend is then zero too.
LEAST_DIVISOR = 1e-300
