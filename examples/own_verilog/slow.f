+define+SLOW
-f my_sum.f
