# RUN: %python %s %t
# RUN: runtime-api-test %t/plan.hsaco
from plans import copy_rows, embed, start

start()
embed(copy_rows())
