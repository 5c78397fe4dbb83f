my_sum_pkg.sv
my_sum.sv
