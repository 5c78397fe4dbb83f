+define+BUGGY
-f my_sum.f
