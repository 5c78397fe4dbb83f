package my_sum_pkg;
  typedef logic [15:0] word_t;
endpackage
